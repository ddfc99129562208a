package bpf_test

import (
	"fmt"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/testenv"
	"github.com/xdpfab/xdpfab/xdp"
)

// Host B steers one UDP port to an AF_XDP socket, and reads what a kernel socket in
// host A sends there.
func Example() {
	pair, err := testenv.NewPair(testenv.Options{})
	check(err)
	defer pair.Close()
	local := netip.AddrPortFrom(pair.B.IPv4, 9000)
	mac, err := pair.B.MAC()
	check(err)

	check(pair.B.Host.Do(func() error {
		const frames, frameSize = 64, 2048
		umem, err := xdp.NewUMEM(xdp.UMEMConfig{Frames: frames, FrameSize: frameSize, Fill: frames, Completion: 1})
		check(err)
		defer umem.Close()
		for i := range uint32(frames) {
			*umem.Fill.At(i) = uint64(i) * frameSize
		}
		umem.Fill.Publish(frames)
		check(umem.Bind(pair.B.Index, 0, xdp.Mode{}))
		socket, err := umem.OpenRX(frames)
		check(err)
		defer socket.Close()

		program, err := bpf.Load(1)
		check(err)
		defer program.Close()
		check(program.Register(0, socket.FD()))
		check(program.Steer(bpf.Rule{Local: local, MAC: [6]byte(mac), Base: 0, Queues: 1, MaxFrame: 1514}))
		check(program.Attach(pair.B.Index, false))

		check(pair.A.Host.Do(func() error {
			client, err := net.Dial("udp", local.String())
			check(err)
			defer client.Close()
			_, err = client.Write([]byte("hello"))
			return err
		}))

		// A real receiver polls socket.FD, verifies the UDP checksum, and puts
		// each frame back on the fill ring.
		for try := 0; socket.Ring.Produced() == 0; try++ {
			if time.Sleep(10 * time.Millisecond); try == 1000 {
				log.Panic("nothing arrived")
			}
		}
		d := socket.Ring.At(0)
		p := gopacket.NewPacket(umem.Mem[d.Addr:][:d.Len], layers.LayerTypeEthernet, gopacket.Default)
		socket.Ring.Release(1)
		fmt.Println(p.NetworkLayer().NetworkFlow(), string(p.TransportLayer().LayerPayload()))
		return nil
	}))
	// Output: 198.18.0.1->198.18.0.2 hello
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
