package perf

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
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
	return j, nil
}

// Link implements Site.
func (*Client) Link() string { return "network" }

// Offloaded implements Site. Another host's threads are out of sight.
func (*Client) Offloaded() time.Duration { return 0 }

// Close hangs up.
func (c *Client) Close() error { return c.conn.Close() }
