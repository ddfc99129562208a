//go:build linux

package attach

import (
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/host/netfilter"
)

// dozeAfter is how long an endpoint is idle before it dozes, and half the longest that this takes.
const dozeAfter = 2 * time.Second

// insistFor takes its place under PathXDP, where no ruleset gives the socket any datagrams.
const insistFor = 30 * time.Second

// doze spares an idle endpoint the watch for changes that nothing announces. The kernel
// carries and judges all of its datagrams meanwhile, and the first of them ends the doze.
type doze struct {
	before  wallFacts // for Info
	once    sync.Once
	stirred chan struct{}
}

func (d *doze) stir() { d.once.Do(func() { close(d.stirred) }) }

// mayDoze rules out endpoints that share a port's steering rules.
func (s *supervisor) mayDoze(watcher *netfilter.Watcher, idle time.Duration) bool {
	return s.socket.Port == nil && (!s.opts.RequireXDP || watcher.State().Ruleset != "" || idle >= insistFor)
}

// setDoze wakes the endpoint with nil.
func (s *supervisor) setDoze(sh *shift, d *doze) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wall.watcher == nil || sh.life.Err() != nil || d == s.wall.doze {
		return
	}
	if d != nil {
		d.before = s.wallFacts()
	}
	s.wall.doze = d
	s.steerAll()
}
