package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// testPriority compares the VLAN tags of the rings with those of a socket. It uses a
// veth of the guest, whose other end can see them.
func testPriority(t *testing.T) {
	const id, lowDelay = 7, 0x10 // the kernel gives that TOS the priority 6
	p := nettest.Pair(t, testenv.Options{})
	for l, addr := range map[*testenv.Link]string{p.A: "198.19.7.1/24", p.B: "198.19.7.2/24"} {
		vlan := &netlink.Vlan{LinkAttrs: named("tagged", l.Index), VlanId: id, EgressQosMap: map[uint32]uint32{0: 2, 3: 4, 6: 5}}
		own, err := netlink.ParseAddr(addr)
		nettest.Check(t, err)
		nettest.Check(t, l.Host.Netlink().LinkAdd(vlan))
		nettest.Check(t, l.Host.Netlink().AddrAdd(vlan, own))
		nettest.Check(t, l.Host.Netlink().LinkSetUp(vlan))
	}
	peer := netip.MustParseAddrPort("198.19.7.2:9000")
	nettest.ListenUDP(t, p.B.Host, peer)
	tagOf := watchTags(t, p.B)
	for name, c := range map[string]struct {
		tos      uint8
		priority int
		bits     uint16
	}{"default": {0, 0, 2}, "by TOS": {lowDelay, 0, 5}, "by SO_PRIORITY": {0, 3, 4}, "unmapped": {0, 1, 0}} {
		for _, path := range []dgram.Path{dgram.PathKernel, dgram.PathXDP} {
			e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: path, TOS: c.tos}, peer)
			if c.priority != 0 {
				nettest.Check(t, e.Control(func(fd uintptr) {
					nettest.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY, c.priority))
				}))
			}
			nettest.Until(t, "a datagram on "+path.String(), func() bool {
				before := e.Stats().KernelSent
				if got, want := tagOf(e, name+path.String()), c.bits<<13|id; got != want {
					t.Fatalf("%s, on %v: the tag is %#x, want %#x", name, path, got, want)
				}
				return path == dgram.PathKernel || dgramtest.Settled(t, e).KernelSent == before
			})
		}
	}
}

// watchTags returns a function that writes a payload, and returns the tag with which it
// arrives on l.
func watchTags(t *testing.T, l *testenv.Link) func(w io.Writer, payload string) uint16 {
	fd := nettest.In(t, l.Host, func() (int, error) { return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) })
	t.Cleanup(func() { _ = unix.Close(fd) })
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	nettest.Check(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1))
	nettest.Check(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: l.Index}))
	return func(w io.Writer, payload string) uint16 {
		_, err := io.WriteString(w, payload)
		nettest.Check(t, err)
		frame, oob := make([]byte, 2048), make([]byte, 64)
		nettest.Until(t, "the frame", func() bool {
			n, _, _, _, err := unix.Recvmsg(fd, frame, oob, unix.MSG_DONTWAIT)
			return err == nil && bytes.HasSuffix(frame[:n], []byte(payload))
		})
		var aux unix.TpacketAuxdata
		_, err = binary.Decode(oob[unix.CmsgLen(0):], binary.NativeEndian, &aux)
		nettest.Check(t, err)
		return aux.Vlan_tci
	}
}
