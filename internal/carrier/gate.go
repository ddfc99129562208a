//go:build linux

package carrier

import (
	"sync/atomic"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/admission"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
	"github.com/xdpfab/xdpfab/internal/packet"
)

// setGate follows a change of the ruleset. gate may be nil.
func (s *sender) setGate(gate *admission.Gate, state netfilter.State, unread *atomic.Bool) {
	s.q.Lock()
	defer s.q.Unlock()
	// What the socket carries meets the rules that the rings bypass.
	s.gate, s.direct, s.runsAllowed = nil, noShortcut, !s.b.opts.RequireXDP && !s.b.opts.BusyPoll && (s.b.opts.Obey || state.Ruleset == "")
	if gate != nil {
		s.gate = &flowGate{Gate: gate, shut: state.Reroutes, unread: unread}
	}
}

// flowGate is an admission.Gate as a sendGate.
type flowGate struct {
	*admission.Gate
	shut   bool         // no flow is to be sent on a ring
	unread *atomic.Bool // nobody reads the error queue, where the evidence would pile up
	frame  [128]byte
}

func flowOf(path *connect.Path) admission.Flow {
	return admission.Flow{Link: path.Interface, Local: path.From(), Peer: packet.Bare(path.Peer)}
}

func (g *flowGate) admitted(path *connect.Path) bool { return g.Admitted(flowOf(path)) }

func (g *flowGate) attempt(path *connect.Path) bool {
	return !g.shut && !g.unread.Load() && g.Attempt(flowOf(path), func() []byte { return g.frame[:path.Put(g.frame[:], nil, 0)] })
}
