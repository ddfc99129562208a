package interop_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"testing"

	"github.com/quic-go/quic-go"

	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

// BenchmarkQUIC counts the bytes of one stream that the client reads. The target
// for auto sending to udp, on the default link, is a ratio of 0.95.
func BenchmarkQUIC(b *testing.B) {
	run := func(b *testing.B, p *testenv.Pair) {
		compare(b, p, "quic", "MB/s", 1e-6,
			ends{udp, udp}, ends{auto, udp}, ends{auto, auto}, ends{adapter, adapter}, ends{adapter, udp}, ends{udp, adapter}, ends{bare, bare})
	}
	b.Run("link=default", func(b *testing.B) { run(b, acquainted(b)) })
	b.Run("link=segmented", func(b *testing.B) {
		p := acquainted(b)
		segment(b, p.A)
		segment(b, p.B)
		run(b, p)
	})
}

// segment makes a kernel sender's GSO buffers leave l as packets, as on a wire,
// and turns on GRO for what arrives. A default veth passes the buffers on whole.
func segment(b *testing.B, l *testenv.Link) {
	for _, offload := range []string{"udp", "tcp", "tcp6", "tcp-ecn", "tcp-mangleid"} {
		rig.Check(b, l.SetFeature("tx-"+offload+"-segmentation", false))
	}
	rig.Check(b, l.SetFeature("rx-gro", true))
}

func quicServer(socket string) error {
	c, err := listen(socket, serverAddr, adaptQUIC)
	if err != nil {
		return err
	}
	listener, err := quic.Listen(c, serverTLS(), nil)
	if err != nil {
		return err
	}
	go func() { // any failure here shows at the client
		conn, err := listener.Accept(context.Background())
		if err != nil {
			return
		}
		stream, err := conn.OpenUniStream()
		for chunk := make([]byte, 256<<10); err == nil; {
			_, err = stream.Write(chunk)
		}
	}()
	return serveUntilEndOfInput()
}

func quicClient(socket string) error {
	c, err := listen(socket, clientAddr, adaptQUIC)
	if err != nil {
		return err
	}
	// The server's certificate was made in another process.
	trustAny := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{alpn}}
	conn, err := quic.Dial(context.Background(), c, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(serverAddr)), trustAny, nil)
	if err != nil {
		return err
	}
	stream, err := conn.AcceptUniStream(context.Background())
	if err != nil {
		return err
	}
	buf := make([]byte, 256<<10)
	if err := printRate(func() (int, error) { return stream.Read(buf) }); err != nil {
		return err
	}
	return conn.CloseWithError(0, "")
}
