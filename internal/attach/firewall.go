//go:build linux

package attach

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/admission"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/netfilter"
)

// firewall is what a supervisor knows of the host's packet filters. It stays zero until
// the endpoint is about to attach.
type firewall struct {
	watcher *netfilter.Watcher
	state   netfilter.State
	settled bool // the endpoint has been set up for state

	ports    map[int]*port                  // the latest of each link
	enforced map[*attachment]*port          // those that gate is made for
	gate     atomic.Pointer[admission.Gate] // nil unless flows need admission
	doze     *doze                          // nil while the endpoint is awake
	failure  error                          // why the socket cannot tell which flows it receives

	policy     bool // the socket may have an IPsec policy of its own
	policyRead bool // since the socket last changed
}

// wallFacts is a firewall at one moment.
type wallFacts struct {
	state     netfilter.State
	port      *port // nil without a slot, and where nothing is obeyed
	gated     bool
	refusal   string // see admission.Gate
	opened    bool
	pastRings bool // most recent datagrams took the socket
	failure   error
	powerless bool // a try to attach is going to fail, and to name all that the process lacks
}

func (s *supervisor) wallFacts() wallFacts {
	f := wallFacts{state: s.wall.state, failure: s.wall.failure, pastRings: s.recent.pastRings}
	if f.state.Blind != "" && s.opts.Pin == "" {
		loads := host.Capable(unix.CAP_BPF) || host.Capable(unix.CAP_SYS_ADMIN)
		f.powerless = !loads || !host.Capable(unix.CAP_NET_RAW) || !host.Capable(unix.CAP_NET_ADMIN)
	}
	if gate := s.wall.gate.Load(); gate != nil {
		f.gated = true
		f.refusal, f.opened = gate.Refusal(), gate.Opened()
	}
	if d := s.wall.doze; d != nil {
		f.gated, f.refusal, f.opened = d.before.gated, d.before.refusal, d.before.opened
	}
	return f
}

// obstacle says why the rules keep the endpoint's ordinary traffic off the rings. What
// the gate says of the last flow is about that traffic if there is only one, if no flow
// has got further, or if most datagrams went that way.
func (f *wallFacts) obstacle(connected bool) error {
	switch typical := connected || !f.opened || f.pastRings; {
	case f.port == nil:
	case f.port.out.Obstacle != "":
		return errors.New(explain("send", f.port.out.Obstacle))
	case f.port.in.Obstacle != "":
		return errors.New(explain("receive", f.port.in.Obstacle))
	case typical && f.refusal != "":
		return errors.New("the kernel has to carry the flow, as " + f.refusal)
	}
	return nil
}

// barsBothWays returns why neither ring could carry anything: the ruleset keeps the
// sending with the kernel, and the source checks keep the receiving.
func (f *facts) barsBothWays() error {
	if f.wall.port == nil || f.wall.port.out.Obstacle == "" {
		return nil
	}
	from := f.families
	if peer := f.addrs.Peer.Addr(); peer.IsValid() {
		from = []netip.Addr{peer}
	}
	var why string
	for _, source := range from {
		if why = f.lease.sources.Refuses(source); why == "" || source.IsMulticast() {
			return nil
		}
	}
	return advice.New(why+"; and "+explain("send", f.wall.port.out.Obstacle), syscall.EOPNOTSUPP)
}

func (f *wallFacts) remark(obeys bool) string {
	switch {
	case f.state.Ruleset == "":
		return ""
	case obeys:
		return "the rings carry the flows that are proven to pass the firewall (" + f.state.Ruleset + ")"
	}
	return "the rings bypass the firewall (" + f.state.Ruleset + ")"
}

// closeFirewall needs s.mu.
func (s *supervisor) closeFirewall() {
	if s.wall.watcher == nil {
		return
	}
	s.wall.watcher.Close()
	s.wall.watcher, s.wall.settled = nil, false
	s.wall.state, s.wall.doze = netfilter.State{}, nil
	s.wall.ports, s.wall.enforced = nil, nil
	if s.last == nil {
		s.setGate()
		s.allowRuns()
	} else if gate := s.wall.gate.Load(); gate != nil {
		gate.End()
	}
}

// inspect reads what facts.bar needs. It waits for the kernel.
func (s *supervisor) inspect(sh *shift, sl *slot) error {
	watcher, err := s.openFirewall(sh)
	if err != nil || !s.opts.Obey {
		return err
	}
	sl = sl.head()
	if shaping := watcher.Shaping(sh.host.Current(sl.link)); shaping != sl.shaping {
		s.update(func() { sl.shaping = shaping })
	}
	return nil
}

func (s *supervisor) openFirewall(sh *shift) (*netfilter.Watcher, error) {
	s.mu.Lock()
	watcher := s.wall.watcher
	s.mu.Unlock()
	if watcher != nil {
		return watcher, nil
	}
	watcher, err := netfilter.Open(sh.host)
	if err != nil {
		return nil, err
	}
	kept := false
	s.update(func() { s.wall.watcher, kept = watcher, true })
	if !kept {
		watcher.Close()
		return nil, net.ErrClosed
	}
	s.followFirewall(sh)
	if s.opts.Obey {
		go s.watchFirewall(sh, watcher)
	}
	return watcher, nil
}

// watchFirewall is a goroutine of its own, as the supervisor's can be held up for
// seconds, by attaching to another interface for one.
func (s *supervisor) watchFirewall(sh *shift, watcher *netfilter.Watcher) {
	for sh.life.Err() == nil {
		relax := watcher.Hurry()
		s.followFirewall(sh)
		s.setDoze(sh, nil)
		s.followWhileBusy(sh, watcher)
		d := &doze{stirred: make(chan struct{})}
		s.setDoze(sh, d)
		relax()
		s.followUntil(sh, d.stirred)
	}
}

// followWhileBusy returns once the endpoint has been idle for a while, and may doze.
func (s *supervisor) followWhileBusy(sh *shift, watcher *netfilter.Watcher) {
	for busyAt := time.Now(); sh.life.Err() == nil; {
		before := count(s.core)
		period, end := context.WithTimeout(sh.life, dozeAfter)
		s.followUntil(sh, period.Done())
		end()
		if count(s.core) != before {
			busyAt = time.Now()
		} else if s.mayDoze(watcher, time.Since(busyAt)) {
			return
		}
	}
}

func (s *supervisor) followUntil(sh *shift, end <-chan struct{}) {
	for {
		changed := sh.host.Changed.Next()
		s.followFirewall(sh)
		select {
		case <-changed:
		case <-end:
			return
		case <-sh.life.Done():
			return
		}
	}
}

// followFirewall takes in a change of the ruleset. The routing rules and a link's name
// matter too, and a review follows those.
func (s *supervisor) followFirewall(sh *shift) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &s.wall
	if f.watcher == nil || sh.life.Err() != nil {
		return
	}
	state := f.watcher.State()
	if state == f.state && f.settled {
		return
	}
	f.state, f.settled = state, true
	s.allowRuns()
	s.steerAll()
	s.changed.Notify()
}

// allowRuns keeps runs off the socket where they would meet rules that the rings bypass.
func (s *supervisor) allowRuns() {
	o := &s.opts
	allowed := !o.RequireXDP && !o.BusyPoll && (o.Obey || s.wall.state.Ruleset == "")
	s.core.Rearrange(func(q *batch.Queue) { q.AllowRuns(allowed) })
}
