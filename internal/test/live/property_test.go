package live

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// unlessGiven sets a flag of rapid that the command line left alone.
func unlessGiven(t *testing.T, name, value string) {
	t.Helper()
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	if !given {
		check(t, flag.Set(name, value))
	}
}

// For a wider search, pass -rapid.checks=1000 -rapid.seed=0.
func TestRandomSequencesAgainstModel(t *testing.T) {
	unlessGiven(t, "rapid.seed", "1")
	unlessGiven(t, "rapid.checks", "30")
	unlessGiven(t, "rapid.nofailfile", "true")
	rapid.Check(t, func(rt *rapid.T) {
		run := trial{t, rt}
		p := nettest.Pair(run, testenv.Options{})
		check(run, p.A.Host.Netlink().LinkSetGSOMaxSegs(device(p.A), 1))
		m := openModel(run, p)
		toggle := func(fault, repair func() error) func(*rapid.T) {
			return func(*rapid.T) {
				check(run, fault())
				fault, repair = repair, fault
			}
		}
		outage := func(l *testenv.Link) func(*rapid.T) {
			down := false
			return func(t *rapid.T) {
				if down {
					check(run, l.Up())
					down = false
				} else if down = m.readyForFault(t); down {
					m.takeDown(l)
				}
			}
		}
		mtu := func(l *testenv.Link, n int) func() error { return func() error { return l.SetMTU(n) } }
		rt.Repeat(map[string]func(*rapid.T){
			"":                     m.observe,
			"send":                 m.send,
			"send again":           m.send,
			"send more":            m.send,
			"flush":                func(t *rapid.T) { check(run, inTime(t, "Flush", func() error { m.e.Flush(); return nil })) },
			"pause":                func(*rapid.T) { time.Sleep(2 * time.Millisecond) },
			"link":                 outage(p.A),
			"carrier":              outage(p.B),
			"flap":                 m.flap,
			"own MTU":              toggle(mtu(p.A, 1280), mtu(p.A, 1500)),
			"peer's MTU":           toggle(mtu(p.B, 1280), mtu(p.B, 1500)),
			"forget the neighbour": m.forgetNeighbour,
			"source filter":        m.filterSources,
			"detach":               m.detach,
			"attach":               m.attach,
			"free a place":         m.freePlace,
			"perhaps end": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "chance") == 3 {
					m.endSomehow(t, "CloseWrite", "Close", "Abort")
				}
			},
		})
		m.endSomehow(rt, "Close", "Abort")
		// A repaired link would carry whatever still lingers.
		check(run, errors.Join(p.A.Up(), p.B.Up()))
		m.settled(rt)
	})
}

func (m *model) flap(t *rapid.T) {
	if m.readyForFault(t) {
		check(m.run, errors.Join(m.pair.A.Down(), m.pair.A.Up()))
	}
}

func (m *model) forgetNeighbour(t *rapid.T) {
	if !m.readyForFault(t) {
		return
	}
	a := m.pair.A
	err := a.Host.Netlink().NeighDel(&netlink.Neigh{LinkIndex: a.Index, IP: m.to.Addr().AsSlice()})
	if !errors.Is(err, unix.ENOENT) {
		check(m.run, err)
	}
}

func (m *model) endSomehow(t *rapid.T, ways ...string) {
	switch how := rapid.SampledFrom(ways).Draw(t, "how"); how {
	case "CloseWrite":
		m.end(t, how, m.e.CloseWrite, unix.EPIPE)
	case "Close":
		m.end(t, how, m.e.Close, net.ErrClosed)
	default:
		m.end(t, how, m.e.Abort, net.ErrClosed)
	}
}

func openModel(run trial, p *testenv.Pair) *model {
	t := run.rt
	f := rapid.SampledFrom([]nettest.Family{v4, v6}).Draw(t, "family")
	c := dgram.Config{
		Path:     rapid.SampledFrom([]dgram.Path{dgram.PathXDP, dgram.PathXDP, dgram.PathAuto, dgram.PathKernel}).Draw(t, "path"),
		MaxDelay: rapid.SampledFrom([]time.Duration{-1, 0}).Draw(t, "MaxDelay"),
		TxRing:   64, RxRing: 64, Endpoints: 1,
	}
	// The kernel must not give up on the next hop, and discard what waits for it.
	check(run, p.A.Host.Sysctl(fmt.Sprintf("%v/neigh/%s/retrans_time_ms", f, p.A.Name), "60000"))
	m := &model{
		to: f.Addr(p.B, port), tap: nettest.NewTap(run, p.B),
		run: run, pair: p, path: c.Path, earlierDrops: nettest.TxDropped(run, p.A), flushesByTimer: c.MaxDelay >= 0,
	}
	m.sink = nettest.ListenUDP(run, p.B.Host, m.to)
	if m.path == dgram.PathAuto { // it starts on the kernel path, for lack of room
		c = on(c, p.A)
		m.rival = dgramtest.Listen(run, p.A.Host, c, f.Addr(p.A, 0))
	}
	if rapid.Bool().Draw(t, "connected") {
		m.e = dgramtest.Dial(run, p.A.Host, c, m.to)
	} else {
		m.e = dgramtest.Listen(run, p.A.Host, c, f.Addr(p.A, port))
	}
	return m
}

// A trial lets the shared helpers fail, and clean up after, one run of rapid.
type trial struct {
	testing.TB
	rt *rapid.T
}

func (t trial) Cleanup(fn func())                 { t.rt.Cleanup(fn) }
func (t trial) Fatal(args ...any)                 { t.rt.Fatal(args...) }
func (t trial) Fatalf(format string, args ...any) { t.rt.Fatalf(format, args...) }
