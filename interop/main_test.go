package interop_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
	"testing"

	"github.com/pion/dtls/v3/pkg/crypto/selfsign"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var fast = dgram.Config{Path: dgram.PathXDP}

func unwrapped(e *dgram.Endpoint) net.PacketConn { return e }

// acquainted returns two hosts that know each other's MAC. The kernel socket
// carries what is sent before that, which would blur the counters.
func acquainted(t testing.TB) *testenv.Pair {
	t.Helper()
	p := rig.Pair(t, testenv.Options{})
	introduce(t, p.A, p.B)
	return p
}

func introduce(t testing.TB, a, b *testenv.Link) {
	t.Helper()
	for _, f := range []rig.Family{rig.IPv4, rig.IPv6} {
		c := rig.DialUDP(t, a.Host, rig.Echo(t, b.Host, f.Addr(b, 0)))
		_, err := c.Write(nil)
		rig.Check(t, err)
		rig.Read(t, c)
	}
}

// bypassing fails the test unless, from now until its end, the UDP stack of ours
// carries nothing, and that of theirs carries datagrams both ways.
func bypassing(t *testing.T, ours, theirs *testenv.Link) {
	t.Helper()
	oursBefore, theirsBefore := rig.Counters(t, ours.Host), rig.Counters(t, theirs.Host)
	t.Cleanup(func() {
		// NoPorts is left out: a peer's last word can come after we have closed.
		if now := rig.Counters(t, ours.Host); now.InDatagrams != oursBefore.InDatagrams || now.OutDatagrams != oursBefore.OutDatagrams {
			t.Errorf("our kernel carried datagrams: %+v, then %+v", oursBefore, now)
		}
		now := rig.Counters(t, theirs.Host)
		if now.InDatagrams == theirsBefore.InDatagrams || now.OutDatagrams == theirsBefore.OutDatagrams || now.InCsumErrors != 0 {
			t.Errorf("the peer's kernel counted %+v, then %+v", theirsBefore, now)
		}
	})
}

const serverName = "server.test"

var certificate = sync.OnceValue(func() tls.Certificate {
	cert, err := selfsign.GenerateSelfSignedWithDNS(serverName)
	if err != nil {
		panic(err)
	}
	return cert
})

func roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(certificate().Leaf)
	return pool
}
