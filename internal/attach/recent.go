//go:build linux

package attach

import "github.com/xdpfab/xdpfab/internal/endpoint"

// recentWindow is the fewest datagrams that say where the recent ones went.
const recentWindow = 256

// recent tells whether most of an endpoint's latest datagrams went past its rings.
type recent struct {
	from      counts
	pastRings bool
	sent      bool // most of those were sends
}

type counts struct{ all, kernelSent, kernelReceived uint64 }

func count(core *endpoint.Conn) counts {
	out := core.Sent()
	received, byKernel := core.Received()
	return counts{out.Transmitted + received, out.KernelSent, byKernel}
}

func newRecent(core *endpoint.Conn) recent { return recent{from: count(core)} }

// update reports whether the finding has changed.
func (r *recent) update(core *endpoint.Conn) bool {
	now, before := count(core), *r
	if now.all < r.from.all+recentWindow {
		return false
	}
	sent, received := now.kernelSent-r.from.kernelSent, max(now.kernelReceived, r.from.kernelReceived)-r.from.kernelReceived
	r.pastRings = 2*(sent+received) > now.all-r.from.all
	r.sent, r.from = r.pastRings && sent > received, now
	return r.pastRings != before.pastRings || r.sent != before.sent
}

// remark names the causes that the endpoint cannot tell apart.
func (r *recent) remark(gated bool) string {
	const most = "most recent datagrams went through the kernel socket: "
	switch {
	case !r.pastRings:
		return ""
	case gated:
		return most + "their flows are short, or are not proven to pass the firewall"
	case r.sent:
		return most + "they are runs that GSO sends faster, or are fragmented, or for groups, this host or another interface"
	}
	return most + "they are fragmented, or for groups, or from this host or another interface"
}
