package parity

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// setup is one row of the table. Its zero value is a server at A:7001 that a peer
// at B:9000 asks, on a host with no rules, and everything runs on the rings.
type setup struct {
	only         nettest.Family
	host, remote string // scripts for the host under test, and for the peer's
	role         role
	local, peer  string
	to           string // where the questions go, if not to the other's address
	size         int
	want         outcome

	// then changes the host while the flow runs, and after is what comes of it.
	then        string
	unannounced bool
	after       outcome
	// awaited is a part of Info's Reason that the flow pauses for after the change.
	awaited string
	// undo follows then, and brings back want.
	undo string
}

func TestTable(t *testing.T) {
	t.Parallel()
	table := map[string]setup{}
	for _, part := range []map[string]setup{filters, products, translations, changes, routes, localTable, sysctls, shapers} {
		maps.Copy(table, part)
	}
	for name, s := range table {
		s.run(t, name, dgram.Config{})
	}
}

func TestPathXDPObeysTheProducts(t *testing.T) {
	t.Parallel()
	for name, s := range products {
		s.run(t, name, strict)
	}
}

func (s setup) run(t *testing.T, name string, c dgram.Config) {
	for _, f := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
		if s.only == 0 || s.only == f {
			t.Run(name+"/"+f.String(), func(t *testing.T) {
				t.Parallel()
				s.compare(t, f, c)
			})
		}
	}
}

func (s setup) start(t *testing.T, f nettest.Family, open opener) *talk {
	t.Helper()
	w := newWorld(t, f)
	w.run(w.a, s.host)
	w.run(w.b, s.remote)
	return w.talk(s, open)
}

func (s setup) compare(t *testing.T, f nettest.Family, c dgram.Config) {
	socket := s.start(t, f, openSocket)
	fast := s.start(t, f, endpoint(c))
	fast.matches(socket.reference(s.want), s.want)
	if s.then != "" {
		s.change(socket, fast, s.then, s.after)
	}
	if s.undo != "" {
		s.change(socket, fast, s.undo, s.want)
	}
}

func (s setup) change(socket, fast *talk, script string, after outcome) {
	socket.run(socket.a, script)
	want := socket.reference(after)
	// Some changes that nothing announces are polled for every 5 s.
	within := 2 * time.Second
	if s.unannounced {
		within = 7 * time.Second
	}
	fast.run(fast.a, script)
	// Reading tc's settings waits for the RTNL lock, which other tests can hold for seconds.
	if e := fast.app.(*dgram.Endpoint); strings.HasPrefix(script, "tc ") && after != (outcome{}) {
		nettest.Until(fast.t, "the endpoint to hear of tc", func() bool { return e.Info().Path == dgram.PathKernel })
	}
	if e := fast.app.(*dgram.Endpoint); s.awaited != "" {
		nettest.Until(fast.t, "the endpoint to hear of it", func() bool { return strings.Contains(e.Info().Reason, s.awaited) })
	}
	fast.follows(want, after.reach, within)
	fast.matches(want, after)
}
