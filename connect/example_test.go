package connect_test

import (
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/testenv"
)

// Host A finds its path to host B and builds a frame for it. The examples of
// packages xdp and batch send such frames.
func Example() {
	pair, err := testenv.NewPair(testenv.Options{})
	check(err)
	defer pair.Close()

	// A table stays in the namespace where it was opened.
	var table *connect.Table
	check(pair.A.Host.Do(func() (err error) {
		table, err = connect.Open(connect.Config{Local: netip.AddrPortFrom(pair.A.IPv4, 4000), TTL4: 64})
		return err
	}))
	defer table.Close()
	table.SetFastPath(pair.A.Index, 1514)

	// A path is not Direct until the kernel has found the next hop's MAC.
	peer := netip.AddrPortFrom(pair.B.IPv4, 9000)
	path := table.Lookup(peer, netip.Addr{})
	for try := 0; path.Direct == 0; try++ {
		if check(path.Err); try == 1000 {
			log.Panic("the next hop does not answer")
		}
		if path.Unresolved {
			table.Resolve(path)
		}
		time.Sleep(10 * time.Millisecond)
		path = table.Lookup(peer, netip.Addr{})
	}
	fmt.Println("room for", path.MaxPayload, "bytes")

	frame := make([]byte, path.Direct)
	frame = frame[:path.Put(frame, []byte("hello"), 0)]

	p := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	fmt.Println(p.NetworkLayer().NetworkFlow(), p.TransportLayer().TransportFlow(), string(p.TransportLayer().LayerPayload()))
	// Output:
	// room for 1472 bytes
	// 198.18.0.1->198.18.0.2 4000->9000 hello
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
