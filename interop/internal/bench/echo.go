package main

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"
)

// withEcho runs load while a socket at echoAddr sends each datagram back.
func withEcho(load func() error) error {
	c, err := net.ListenPacket("udp", echoAddr)
	if err != nil {
		return err
	}
	go func() {
		buf := make([]byte, 2048)
		for {
			n, from, err := c.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = c.WriteTo(buf[:n], from) // the asker repeats what is lost
		}
	}()
	return load()
}

// ask makes n round trips through c, and counts the two datagrams that the server
// has passed on for each. It gives one up after 200 ms.
func ask(c net.PacketConn, to net.Addr, n int, count *atomic.Uint64) error {
	buf := make([]byte, 256)
	for i := range n {
		if _, err := c.WriteTo(buf[:120+i*37%100], to); err != nil {
			return err
		}
		if err := c.SetReadDeadline(time.Now().Add(200 * time.Millisecond)); err != nil {
			return err
		}
		switch _, _, err := c.ReadFrom(buf); {
		case err == nil:
			count.Add(2)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
	}
	return nil
}

func resolved(addr string) net.Addr { return net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)) }
