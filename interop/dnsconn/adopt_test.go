package dnsconn_test

import (
	"net"
	"os"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/dnsconn"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// inherit takes a socket over as CoreDNS does in a reload.
func inherit(t *testing.T, old net.PacketConn) *net.UDPConn {
	t.Helper()
	filer, ok := old.(interface{ File() (*os.File, error) })
	if !ok {
		t.Fatalf("%T has no File", old)
	}
	file, err := filer.File()
	rig.Check(t, err)
	defer file.Close()
	socket, err := net.FilePacketConn(file)
	rig.Check(t, err)
	return socket.(*net.UDPConn)
}

func TestReloadsKeepTheFastPath(t *testing.T) {
	p := rig.Pair(t, testenv.Options{})
	cfg, addr := dgram.Config{Interface: p.A.Name}, rig.IPv4.Addr(p.A, 53)
	client := rig.DialUDP(t, p.B.Host, addr)
	serving := dnsconn.New(rig.Listen(t, p.A.Host, cfg, addr))
	kept := serving // what the server will ask for its File
	for range 3 {
		socket := inherit(t, kept)
		next := rig.Open(t, p.A.Host, func() (net.PacketConn, error) { return dnsconn.Adopt(t.Context(), cfg, socket) })
		rig.Check(t, serving.Close())
		serving, kept = next, socket

		rig.Until(t, "an exchange that bypasses the kernel", func() bool {
			before := rig.Counters(t, p.A.Host)
			_, err := client.Write([]byte("query"))
			rig.Check(t, err)
			query, from := rig.Read(t, serving)
			_, err = serving.WriteTo(query, net.UDPAddrFromAddrPort(from))
			rig.Check(t, err)
			rig.Read(t, client)
			return rig.Counters(t, p.A.Host) == before
		})
	}
	rig.Check(t, serving.Close())
	rig.ListenUDP(t, p.A.Host, addr) // no duplicate holds the port
}
