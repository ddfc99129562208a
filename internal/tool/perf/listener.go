package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// Listener is the host that clients connect to. It serves one client at a time.
type Listener struct {
	net.Listener
	log  func(Event)
	busy sync.Mutex
}

// Listen binds the control port. Each event of a run goes to log.
func Listen(ctx context.Context, address string, log func(Event)) (*Listener, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --listen an address of this host and a free port, or just :%d", err, DefaultPort)
	}
	log(Event{Kind: "listening", Address: l.Addr().String()})
	return &Listener{Listener: l, log: log}, nil
}

// Serve serves clients until ctx ends.
func (l *Listener) Serve(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		wg.Go(func() {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			g := &guest{Listener: l, local: addrPort(conn.LocalAddr()), remote: addrPort(conn.RemoteAddr())}
			if err := agent.Serve(conn, g, true); err != nil && ctx.Err() == nil {
				g.complain(err)
			}
			g.leave()
			_ = conn.Close()
		})
	}
}

// guest is the End that a client gets. A client is a stranger: it can make this
// host count or answer its datagrams on the ports of the listener, or send
// some to the address of its control connection, and no more.
type guest struct {
	*Listener
	local    netip.AddrPort
	remote   netip.AddrPort
	session  agent.Session
	admitted bool // it holds busy
	running  bool
	job      agent.Job
	last     agent.Report
}

func (g *guest) Do(req agent.Request) (agent.Report, error) {
	if req.Op == agent.Dial {
		return agent.Report{}, errors.New("a listener never dials")
	}
	if req.Op == agent.Listen {
		if err := g.admit(req.Job); err != nil {
			return agent.Report{}, err
		}
		req.Job = g.job
	}
	rep, err := g.session.Do(req)
	switch {
	case err != nil:
		g.complain(err)
	case req.Op == agent.Start:
		g.running, g.last = true, agent.Report{}
		g.log(g.event("start"))
	case req.Op == agent.Sample && g.job.Test == agent.Rate && !g.job.Reverse:
		e, interval := g.event("interval"), between(g.last, rep)
		e.Interval, g.last = &interval, rep
		g.log(e)
	case req.Op == agent.Finish:
		g.running = false
		e := g.event("end")
		e.Totals = &Totals{
			Mode: rep.Mode, Seconds: rep.Span.Seconds(), Sent: rep.Sent, Received: rep.Received,
			Lost: max(rep.Missing, req.Expect-min(req.Expect, rep.Received)), Reordered: rep.Reordered, Jitter: micros(rep.Jitter(load.Counts{})),
		}
		if g.job.Test != agent.Rate {
			e.Totals = nil // the client counts the round trips
		}
		g.log(e)
	}
	return rep, err
}

func (g *guest) event(kind string) Event {
	j := g.job
	return Event{Kind: kind, Client: g.remote.String(), Test: j.Test, Transport: j.Transport, Size: j.Size, MinSize: j.MinSize, Reverse: j.Reverse}
}

func (g *guest) complain(err error) {
	g.log(Event{Kind: "error", Client: g.remote.String(), Error: err.Error()})
}

func (g *guest) admit(j agent.Job) error {
	t, err := transport.Lookup(j.Transport)
	if err != nil {
		return err
	}
	if t.LocalOnly || j.Test != agent.Rate && j.Test != agent.Latency {
		return fmt.Errorf("a %s test of %s does not run between two hosts", j.Test, j.Transport)
	}
	// A client that has just hung up may not have been seen off yet.
	for start := time.Now(); !g.admitted; time.Sleep(time.Millisecond) {
		if g.admitted = g.busy.TryLock(); !g.admitted && time.Since(start) > time.Second {
			return errors.New("busy with another client: try again when that one is done")
		}
	}
	g.job = agent.Job{
		Test: j.Test, Transport: t.Name, Size: j.Size, MinSize: j.MinSize, Batch: j.Batch, Flows: j.Flows, Duration: j.Duration, Addr: g.local,
	}
	if j.Reverse {
		// A greeting's source can be forged, and that of a TCP connection cannot.
		g.job.Reverse, g.job.Rate, g.job.Client = true, j.Rate, g.remote.Addr()
	}
	return nil
}

// leave sums up a run that was cut short, and makes room for the next client.
func (g *guest) leave() {
	if g.running {
		_, _ = g.Do(agent.Request{Op: agent.Finish}) // which logs its error
	}
	if err := g.session.Close(); err != nil {
		g.complain(err)
	}
	if g.admitted {
		g.busy.Unlock()
	}
}
