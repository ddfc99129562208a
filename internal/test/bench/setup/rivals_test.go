package setup

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func median(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }

// rivals runs the two in turns, once each in an operation. It reports their median
// figures, and returns the median of the second's over the first's.
func rivals(b *testing.B, unit string, names [2]string, measure [2]func() float64) float64 {
	var figures [2][]float64
	var ratios []float64
	for i := 0; b.Loop(); i++ {
		for _, who := range []int{i % 2, 1 - i%2} {
			figures[who] = append(figures[who], measure[who]())
		}
		ratios = append(ratios, figures[1][i]/figures[0][i])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(figures[0]), names[0]+"-"+unit)
	b.ReportMetric(median(figures[1]), names[1]+"-"+unit)
	b.ReportMetric(median(ratios), names[1]+"/"+names[0])
	b.Logf("%s: %.0f %s, %s: %.0f %[3]s, ratios from %.2[6]f to %.2f", // a benchmark that fails prints no metric
		names[0], median(figures[0]), unit, names[1], median(figures[1]), slices.Min(ratios), slices.Max(ratios))
	return median(ratios)
}

// kind is a way of opening UDP connections.
type kind struct {
	name         string
	dial, listen func(ctx context.Context, network, address string) (net.Conn, error)
}

var socket = kind{
	name: "socket",
	dial: new(net.Dialer).DialContext,
	listen: func(_ context.Context, network, address string) (net.Conn, error) {
		return net.ListenUDP(network, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	},
}

func endpoint(c dgram.Config) kind {
	return kind{
		name: "endpoint",
		dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			return c.Dial(ctx, network, address)
		},
		listen: func(ctx context.Context, network, address string) (net.Conn, error) {
			return c.Listen(ctx, network, address)
		},
	}
}

// dialIn returns a connection in h, which the caller closes.
func (k kind) dialIn(b *testing.B, h *testenv.Host, peer netip.AddrPort) net.Conn {
	return nettest.In(b, h, func() (net.Conn, error) { return k.dial(b.Context(), "udp", peer.String()) })
}

// besideSocket is rivals for a net.UDPConn and an endpoint with the zero Config. prepare
// returns a kind's round. Each should get hosts of its own, or a program that the
// endpoint attaches would slow the socket too.
func besideSocket(b *testing.B, unit string, prepare func(kind) func() float64) float64 {
	zero := endpoint(dgram.Config{})
	return rivals(b, unit, [2]string{socket.name, zero.name}, [2]func() float64{prepare(socket), prepare(zero)})
}
