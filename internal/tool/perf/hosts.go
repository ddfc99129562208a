package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// DefaultPort is that of the control connection, and of the first flow.
const DefaultPort = 5301

// withPort adds the default port to an address that has none.
func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(DefaultPort))
}

func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// Client is the site of a run between this host, which sends, and a listener.
type Client struct {
	conn     net.Conn
	sender   agent.Session
	receiver *agent.Remote
}

// Connect reaches a [Listener].
func Connect(ctx context.Context, address string) (*Client, error) {
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", withPort(address))
	if err != nil {
		return nil, fmt.Errorf("%w: give --connect the host:port where xdpfab perf --listen runs", err)
	}
	return &Client{conn: conn, receiver: agent.NewRemote("the listener", conn)}, nil
}

// Ends implements Site.
func (c *Client) Ends() (sender, receiver agent.End) { return &c.sender, c.receiver }

// Fit implements Site.
func (c *Client) Fit(j agent.Job) agent.Job {
	j.Addr = addrPort(c.conn.RemoteAddr())
	return j
}

// Link implements Site.
func (*Client) Link() string { return "network" }

// Offloaded implements Site. Another host's threads are out of sight.
func (*Client) Offloaded() time.Duration { return 0 }

// Close hangs up.
func (c *Client) Close() error { return c.conn.Close() }

// Listener is the receiving host. It serves one client at a time.
type Listener struct {
	net.Listener
	log  func(line string)
	busy sync.Mutex
}

// Listen binds the control port. Each event of a run goes to log.
func Listen(ctx context.Context, address string, log func(line string)) (*Listener, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", withPort(address))
	if err != nil {
		return nil, fmt.Errorf("%w: give --listen an address of this host and a free port, or just :%d", err, DefaultPort)
	}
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
			g := &guest{Listener: l, local: addrPort(conn.LocalAddr()), name: conn.RemoteAddr().String()}
			if err := agent.Serve(conn, g, true); err != nil && ctx.Err() == nil {
				l.log(fmt.Sprintf("%s: %v", g.name, err))
			}
			g.leave()
			_ = conn.Close()
		})
	}
}

// guest is the End that a client gets. A client is a stranger: it can make this
// host count or answer its datagrams on the ports of the listener, and no more.
type guest struct {
	*Listener
	local    netip.AddrPort
	name     string
	session  agent.Session
	admitted bool // it holds busy
	running  bool
	job      agent.Job
	last     agent.Report
}

func (g *guest) Do(req agent.Request) (agent.Report, error) {
	if req.Op == agent.Dial {
		return agent.Report{}, errors.New("a listener only receives and answers")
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
		g.log(fmt.Sprintf("%s: %v", g.name, err))
	case req.Op == agent.Start:
		g.running, g.last = true, agent.Report{}
		g.log(fmt.Sprintf("%s: %s test of %s, %d B", g.name, g.job.Test, g.job.Transport, g.job.Size))
	case req.Op == agent.Sample && g.job.Test == agent.Rate:
		g.log(between(g.last, rep).Line(g.job))
		g.last = rep
	case req.Op == agent.Finish:
		g.running = false
		if g.job.Test == agent.Rate {
			lost := max(rep.Missing, req.Expect-min(req.Expect, rep.Received))
			g.log(fmt.Sprintf("%s: received %d in %.2f s, lost %d, reordered %d (%s)", g.name, rep.Received, rep.Span.Seconds(), lost, rep.Reordered, rep.Mode))
		}
	}
	return rep, err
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
		Test: j.Test, Transport: j.Transport, Size: j.Size, Batch: j.Batch, Flows: j.Flows, Duration: j.Duration, Addr: g.local,
	}
	return nil
}

// leave sums up a run that was cut short, and makes room for the next client.
func (g *guest) leave() {
	if g.running {
		_, _ = g.Do(agent.Request{Op: agent.Finish}) // which logs its error
	}
	if err := g.session.Close(); err != nil {
		g.log(fmt.Sprintf("%s: %v", g.name, err))
	}
	if g.admitted {
		g.busy.Unlock()
	}
}
