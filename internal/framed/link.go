package framed

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/session"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// link is inner as a session.Link. A listener's inner layer stays unconnected
// after it has a peer, so that it keeps sending from the address that the peer
// wrote to, and can answer other callers with Busy.
type link struct {
	inner     layer.Layer
	connected bool
}

func (l *link) Send(packet []byte, to layer.Dest, flags layer.Flags) (uint64, error) {
	flags |= layer.DontWait
	switch {
	case !l.connected:
		return l.inner.SendTo(packet, to, flags)
	case to.ECN != 0:
		return l.inner.SendTo(packet, layer.Dest{ECN: to.ECN}, flags)
	}
	return l.inner.Send(packet, flags)
}

func (l *link) PayloadLimit(to netip.AddrPort) int { return l.inner.PayloadLimit(to) }

// sendRun is session.Config.SendRun. One report stands for all the successes.
func (c *Conn) sendRun(packets [][]byte, to layer.Dest) (n int, last uint64) {
	inner, ok := c.link.inner.(layer.RunSender)
	if !ok {
		return 0, 0
	}
	if c.link.connected {
		to = layer.Dest{ECN: to.ECN}
	}
	if n, last = inner.SendRun(packets, to); n > 0 {
		c.reports.put(report{cq.Entry{Seq: last}, true, uint64(n - 1)})
	}
	return n, last
}

type report struct {
	cq.Entry
	kernel bool
	before uint64 // how many of the seqs before Seq it is also about
}

// follows reports whether r continues a run of successes.
func (r *report) follows(run *report) bool {
	return r.Err == nil && run.Err == nil && r.kernel == run.kernel && r.Seq-r.before == run.Seq+1
}

// reports holds inner's completions until the session can take them. They come
// under inner's send lock, often from within a call that the session made.
type reports struct {
	// willDeliver says that the holder of Conn.mu is going to call deliver.
	// Otherwise add fires the alarm, whose function does.
	willDeliver atomic.Bool
	// patient says that nothing waits for a success, which can stay until the next call.
	patient  atomic.Bool
	nonEmpty atomic.Bool // list has entries
	alarm    *time.Timer

	mu    sync.Mutex
	list  []report
	rung  bool     // the alarm has been fired for list
	spare []report // guarded by Conn.mu
}

func (r *reports) add(e cq.Entry, kernel bool) { r.put(report{Entry: e, kernel: kernel}) }

func (r *reports) put(e report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.list); n > 0 && e.follows(&r.list[n-1]) {
		r.list[n-1].Seq = e.Seq
		r.list[n-1].before += 1 + e.before
	} else if r.list = append(r.list, e); n == 0 {
		r.nonEmpty.Store(true)
	}
	if !r.rung && !r.willDeliver.Load() && (e.Err != nil || !r.patient.Load()) {
		r.rung = true
		r.alarm.Reset(0)
	}
}

// trim frees the memory that is not in use. Conn.mu is held.
func (r *reports) trim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spare = nil; len(r.list) == 0 {
		r.list = nil
	}
}

func (r *reports) deliver(s *session.Session) {
	if patient := !s.AwaitsReports(); patient != r.patient.Load() {
		r.patient.Store(patient)
	}
	r.willDeliver.Store(false)
	if !r.nonEmpty.Load() {
		return
	}
	r.mu.Lock()
	r.list, r.spare, r.rung = r.spare[:0], r.list, false
	r.nonEmpty.Store(false)
	r.mu.Unlock()
	for i := range r.spare {
		if e := &r.spare[i]; e.Seq == 0 {
			s.ICMP(e.Peer, e.Err)
		} else {
			for seq := e.Seq - e.before; seq <= e.Seq; seq++ {
				s.Transmitted(seq, e.Err, e.kernel) // which ignores one that has failed already
			}
		}
	}
}
