package interop_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/pion/dtls/v3"

	"github.com/xdpfab/xdpfab/interop/internal/rig"
)

func TestDTLS(t *testing.T) {
	rig.EachFamily(t, func(t *testing.T, f rig.Family) {
		t.Run("client", func(t *testing.T) {
			p := acquainted(t)
			bypassing(t, p.A, p.B)
			kernel := rig.ListenUDP(t, p.B.Host, f.Addr(p.B, 5684))
			echoDTLS(t, rig.Dial(t, p.A.Host, fast, f.Addr(p.B, 5684)), kernel)
		})
		t.Run("server", func(t *testing.T) {
			p := acquainted(t)
			bypassing(t, p.A, p.B)
			echoDTLS(t, rig.ListenUDP(t, p.B.Host, f.Addr(p.B, 0)), rig.Listen(t, p.A.Host, fast, f.Addr(p.A, 5684)))
		})
	})
}

func echoDTLS(t *testing.T, clientConn, serverConn net.PacketConn) {
	server, err := dtls.ServerWithOptions(serverConn, clientConn.LocalAddr(), dtls.WithCertificates(certificate()))
	rig.Check(t, err)
	defer server.Close()
	client, err := dtls.ClientWithOptions(clientConn, serverConn.LocalAddr(), dtls.WithRootCAs(roots()), dtls.WithServerName(serverName))
	rig.Check(t, err)
	defer client.Close()
	deadline := time.Now().Add(rig.Patience)
	rig.Check(t, errors.Join(client.SetDeadline(deadline), server.SetDeadline(deadline)))

	served := make(chan error, 1)
	go func() {
		_, err := io.Copy(server, server)
		served <- err
	}()
	got := make([]byte, 2048)
	for size := 1; size <= 1200; size += 11 {
		sent := make([]byte, size)
		rand.Read(sent)
		_, err := client.Write(sent)
		rig.Check(t, err)
		n, err := client.Read(got)
		if err != nil || !bytes.Equal(got[:n], sent) {
			t.Fatalf("the echo of %d bytes has %d: %v", size, n, err)
		}
	}
	// The server sees the end only if close_notify left before the socket closed.
	rig.Check(t, client.Close())
	rig.Check(t, <-served)
}
