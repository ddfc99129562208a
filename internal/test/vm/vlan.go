package vm

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/vm/rig"
)

// Both ends of the relay put a virtio header before each frame, which carries
// unfinished checksums across.
const (
	vnetHeaderLen = 10
	tagOffset     = vnetHeaderLen + 12
)

// relayVLAN makes vlanTap a VLAN interface of wire, on a host that may lack the
// 8021q module. The kernel still parses the guest's tags.
func (n *network) relayVLAN(wire netlink.Link) error {
	tagged, err := n.open("packet socket", func() (int, error) {
		return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	}, func(fd int) error { return bindTagged(fd, wire) })
	if err != nil {
		return err
	}
	plain, err := n.open(vlanTap, func() (int, error) {
		return unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	}, attachVLANTap)
	if err != nil {
		return err
	}
	tag := binary.BigEndian.AppendUint32(nil, unix.ETH_P_8021Q<<16|rig.VLANID)
	go relay(plain, tagged, nil) // a packet socket gets frames without their tag
	go relay(tagged, plain, tag)
	return nil
}

// open hands a descriptor to the poller only once it is set up.
func (n *network) open(name string, create func() (int, error), setUp func(fd int) error) (*os.File, error) {
	fd, err := create()
	if err != nil {
		return nil, os.NewSyscallError(name, err)
	}
	err = setUp(fd)
	f := os.NewFile(uintptr(fd), name)
	n.closers = append(n.closers, f)
	return f, os.NewSyscallError(name, err)
}

func attachVLANTap(fd int) error {
	req, err := unix.NewIfreq(vlanTap)
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_TAP | tapFlags)
	return unix.IoctlIfreq(fd, unix.TUNSETIFF, req)
}

func bindTagged(fd int, wire netlink.Link) error {
	const loadVLANTag = 1<<32 - 0x1000 + 44 // SKF_AD_OFF + SKF_AD_VLAN_TAG
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: loadVLANTag},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: rig.VLANID, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 17},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	return errors.Join(
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, peerBuffer),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: wire.Attrs().Index}))
}

// relay copies frames, inserting tag, until src is closed. Like a wire, it loses
// what the other end does not take.
func relay(dst, src *os.File, tag []byte) {
	buf := make([]byte, 1<<17)
	for {
		n, err := src.Read(buf)
		if errors.Is(err, os.ErrClosed) {
			return
		}
		if n > tagOffset {
			_, _ = dst.Write(slices.Insert(buf[:n], tagOffset, tag...))
		}
	}
}
