//go:build linux

package carrier

import (
	"slices"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/notify"
)

// outages remembers the interfaces that datagrams have been queued for.
type outages struct {
	epoch notify.Watch
	last  int
	links []watchedLink
}

type watchedLink struct {
	index int
	life  *host.Life
	seen  uint64 // outages
}

func (o *outages) watch(h *host.Host, index int) {
	if index == o.last || index == 0 {
		return
	}
	if !slices.ContainsFunc(o.links, func(l watchedLink) bool { return l.index == index }) {
		link, err := h.Link(index)
		if err != nil {
			return
		}
		o.links = append(o.links, watchedLink{index, link.Life, link.Life.Outages.Load()})
	}
	o.last = index
}

// noteOutages fails what is queued for a link that has gone down, even if it is
// up again. The queue's lock is held.
func (s *sender) noteOutages() {
	o := &s.outages
	if o.epoch.Holds() {
		return
	}
	o.epoch = notify.NewWatch(&s.b.host.Epoch)
	living := o.links[:0]
	for _, l := range o.links {
		ended := l.life.Ended.Load()
		if n := l.life.Outages.Load(); n != l.seen {
			l.seen = n
			s.q.Withdraw(l.index, errLinkDown)
		}
		if !ended {
			living = append(living, l)
		}
	}
	o.links, o.last = living, 0
}
