package xdp_test

import (
	"fmt"
	"log"
	"net"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

// Host A sends one frame through AF_XDP to a kernel socket in host B. Sending needs
// no XDP program. The example of package bpf receives.
func Example() {
	pair, err := testenv.NewPair(testenv.Options{})
	check(err)
	defer pair.Close()
	var server *net.UDPConn
	check(pair.B.Host.Do(func() (err error) {
		server, err = net.ListenUDP("udp", &net.UDPAddr{Port: 9000})
		return err
	}))
	defer server.Close()
	check(server.SetReadDeadline(time.Now().Add(10 * time.Second)))

	check(pair.A.Host.Do(func() error {
		umem, err := xdp.NewUMEM(xdp.UMEMConfig{Frames: 64, FrameSize: 2048, Fill: 1, Completion: 64})
		check(err)
		defer umem.Close()
		check(umem.Bind(pair.A.Index, 0, xdp.Mode{}))
		socket, err := umem.OpenTX(64)
		check(err)
		defer socket.Close()

		n := copy(umem.Mem, udpFrame(pair.A, pair.B, "hello"))
		*socket.Ring.At(0) = xdp.Desc{Addr: 0, Len: uint32(n)}
		socket.Ring.Publish(1)
		check(socket.Kick())

		buf := make([]byte, 100)
		n, from, err := server.ReadFrom(buf)
		fmt.Println(from, string(buf[:n]))
		return err
	}))
	// Output: 198.18.0.1:4000 hello
}

// udpFrame builds a frame from port 4000 to port 9000. Package connect does that
// from the host's routes and neighbours.
func udpFrame(from, to *testenv.Link, payload string) []byte {
	src, err := from.MAC()
	check(err)
	dst, err := to.MAC()
	check(err)
	eth := &layers.Ethernet{SrcMAC: src, DstMAC: dst, EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: from.IPv4.AsSlice(), DstIP: to.IPv4.AsSlice()}
	udp := &layers.UDP{SrcPort: 4000, DstPort: 9000}
	check(udp.SetNetworkLayerForChecksum(ip))
	buf := gopacket.NewSerializeBuffer()
	check(gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, eth, ip, udp, gopacket.Payload(payload)))
	return buf.Bytes()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func ExampleRing() {
	ring := xdp.NewRing[uint64](4)

	// The producer writes as many as there is room for, and publishes once.
	next := ring.Produced()
	for addr := uint64(0); next-ring.Consumed() < ring.Size(); addr += 2048 {
		*ring.At(next) = addr
		next++
	}
	ring.Publish(next)

	// The consumer reads what is published, and releases once.
	at, end := ring.Consumed(), ring.Produced()
	for at != end {
		addrs := ring.Span(at, end)
		fmt.Println(addrs)
		at += uint32(len(addrs))
	}
	ring.Release(end)
	// Output: [0 2048 4096 6144]
}
