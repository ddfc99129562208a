package batch_test

import (
	"fmt"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/testenv"
)

// Host A sends two datagrams through AF_XDP in one batch, with headers from
// package connect, to a kernel socket in host B.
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
		table, err := connect.Open(connect.Config{Local: netip.AddrPortFrom(pair.A.IPv4, 4000), TTL4: 64})
		check(err)
		defer table.Close()
		table.SetFastPath(pair.A.Index, 1514)
		path := resolve(table, netip.AddrPortFrom(pair.B.IPv4, 9000))

		ring, closer, err := batch.OpenRing(pair.A.Index, 0, 64)
		check(err)
		defer closer.Close()
		q := batch.New(batch.Config{
			MaxDelay: time.Second,
			Report:   func(o batch.Outcome) { fmt.Println("outcome", o.Seq, o.Err) },
		})
		q.Lock()
		defer q.Unlock()
		q.SetRing(ring)
		defer q.Abort(net.ErrClosed)

		_, err = q.Put(path, []byte("hello"), batch.Options{More: true, Confirm: true})
		check(err)
		_, err = q.Put(path, []byte("world"), batch.Options{Confirm: true})
		check(err)
		for !q.Drained() {
			time.Sleep(time.Millisecond)
		}
		return q.LastError()
	}))

	buf := make([]byte, 100)
	for range 2 {
		n, err := server.Read(buf)
		check(err)
		fmt.Println(string(buf[:n]))
	}
	// Output:
	// outcome 1 <nil>
	// outcome 2 <nil>
	// hello
	// world
}

// resolve waits until the next hop's MAC is known.
func resolve(table *connect.Table, peer netip.AddrPort) *connect.Path {
	for range 1000 {
		path := table.Lookup(peer, netip.Addr{})
		if check(path.Err); path.Direct > 0 {
			return path
		}
		if path.Unresolved {
			table.Resolve(path)
		}
		time.Sleep(10 * time.Millisecond)
	}
	panic("the next hop does not answer")
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
