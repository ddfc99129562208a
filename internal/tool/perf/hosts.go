package perf

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
)

// DefaultPort is that of the control connection, and of the first flow.
const DefaultPort = 5301

// WithPort adds port to an address that has none. A bare number is itself a port.
func WithPort(address string, port uint16) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	if address != "" && strings.Trim(address, "0123456789") == "" {
		return ":" + address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(int(port)))
}

func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// Client is the site of a run between this host and a listener.
type Client struct {
	conn     net.Conn
	session  agent.Session
	listener *agent.Remote
	probed   int // how many of the listener's ports are known to be open
}

// Connect reaches a [Listener].
func Connect(ctx context.Context, address string) (*Client, error) {
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --connect the host:port where xdpfab perf --listen runs", err)
	}
	return &Client{conn: conn, listener: agent.NewRemote("the listener", conn)}, nil
}

// Ends implements Site.
func (c *Client) Ends() (dialer, listener agent.End) { return &c.session, c.listener }

// Fit implements Site.
func (c *Client) Fit(j agent.Job) (agent.Job, error) {
	j.Addr = addrPort(c.conn.RemoteAddr())
	if j.Flows > c.probed {
		if err := c.probe(j); err != nil {
			return j, err
		}
		c.probed = j.Flows
	}
	return j, nil
}

// probe greets the job's ports through kernel sockets. The transports that measure the
// rings bypass both firewalls, and so would pass where a real service fails.
func (c *Client) probe(j agent.Job) error {
	j = agent.Job{Test: agent.Rate, Transport: "udp", Size: load.MinSize, Batch: 1, Flows: j.Flows, Duration: agent.MinDuration, Addr: j.Addr}
	_, err := c.listener.Do(agent.Request{Op: agent.Listen, Job: j})
	if err == nil {
		_, err = c.session.Do(agent.Request{Op: agent.Dial, Job: j})
	}
	_, here := c.session.Do(agent.Request{Op: agent.Close})
	_, there := c.listener.Do(agent.Request{Op: agent.Close})
	return cmp.Or(err, here, there)
}

// Link implements Site.
func (*Client) Link() string { return "network" }

// Offloaded implements Site. Another host's threads are out of sight.
func (*Client) Offloaded() time.Duration { return 0 }

// Close hangs up.
func (c *Client) Close() error { return c.conn.Close() }
