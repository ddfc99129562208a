//go:build linux

package carrier

import (
	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/internal/host"
)

// describe returns what a connect.Table has to know of the socket.
func (s *sender) describe() connect.Config {
	set := s.settings.Load()
	return connect.Config{
		Local: s.b.addrs.Load().local, Interface: s.b.namedIndex(), Device: set.Device, Mark: set.Mark, TOS: set.TOS,
		TTL4: set.TTL4, TTL6: set.TTL6, FixedTTL: true, FlowLabels: set.FlowLabels,
		Groups: s.b.opts.SoleMember, GroupTTL4: set.GroupTTL4, GroupTTL6: set.GroupTTL6,
	}
}

// readSettings follows a change of what describe is made from. newLink says that an
// interface has been made again, so that its name may stand for another index.
func (s *sender) readSettings(newLink bool) {
	s.q.Lock()
	defer s.q.Unlock()
	if s.table == nil {
		return
	}
	if set := s.b.socket.ReadSettings(); newLink || set != *s.settings.Load() {
		s.settings.Store(&set)
		s.table.Reset(s.describe())
		s.direct = noShortcut
	}
}

// useRing says whether datagrams that are routed through link take its ring.
func (s *sender) useRing(link *host.Link, use bool) {
	s.q.Lock()
	defer s.q.Unlock()
	if ring, ok := s.rings[link.Index]; ok && s.table != nil {
		maxFrame := 0
		if s.q.Flush(); use {
			maxFrame = ring.lease.MaxFrame
		}
		s.table.AddFastPath(link.Index, maxFrame)
		s.direct = noShortcut
	}
}

func (c *Conn) Control(fn func(fd uintptr)) error {
	err := c.socket.Lend(fn)
	if err == nil && (c.opts.Obey || c.opts.Adopt != nil) {
		c.readSettings(false)
		c.selector.readdress()
	}
	return err
}
