package nettest

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/testenv"
)

// Tap sees the frames that arrive at a link. Put it at the peer: it is blind to
// what an AF_XDP socket on its own link takes or sends.
type Tap struct {
	t  testing.TB
	fd int
}

// NewTap starts recording at l.
func NewTap(t testing.TB, l *testenv.Link) *Tap {
	t.Helper()
	fd := In(t, l.Host, func() (int, error) { return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) })
	t.Cleanup(func() { Check(t, unix.Close(fd)) })
	Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, roomy))
	Check(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	Check(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: l.Index}))
	return &Tap{t: t, fd: fd}
}

// Frames returns what has arrived since the last call, without waiting. It fails
// the test if the tap missed any.
func (tap *Tap) Frames() [][]byte {
	tap.t.Helper()
	var frames [][]byte
	buf := make([]byte, 1<<17)
	for {
		n, _, err := unix.Recvfrom(tap.fd, buf, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if errors.Is(err, unix.ENETDOWN) { // reported once; the tap resumes at link-up
			continue
		}
		Check(tap.t, err)
		frames = append(frames, append([]byte{}, buf[:n]...))
	}
	stats, err := unix.GetsockoptTpacketStats(tap.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	Check(tap.t, err)
	if stats.Drops > 0 {
		tap.t.Fatalf("the tap missed %d frames: read it more often", stats.Drops)
	}
	return frames
}

// UDP is Frames, decoded by gopacket, without those that are not UDP.
func (tap *Tap) UDP() []gopacket.Packet {
	tap.t.Helper()
	var packets []gopacket.Packet
	for _, frame := range tap.Frames() {
		p := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
		if p.Layer(layers.LayerTypeUDP) != nil {
			packets = append(packets, p)
		}
	}
	return packets
}

// Inject sends a whole Ethernet frame out of the tap's link.
func (tap *Tap) Inject(frame []byte) {
	tap.t.Helper()
	_, err := unix.Write(tap.fd, frame)
	Check(tap.t, err)
}
