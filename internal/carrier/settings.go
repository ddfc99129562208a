//go:build linux

package carrier

import "github.com/xdpfab/xdpfab/connect"

// describe returns what a connect.Table has to know of the socket.
func (s *sender) describe() connect.Config {
	set := s.settings.Load()
	return connect.Config{
		Local: s.b.addrs.Load().local, Interface: s.b.namedIndex(), Mark: set.Mark, TOS: set.TOS,
		TTL4: set.TTL4, TTL6: set.TTL6, FixedTTL: s.b.opts.TTL != 0,
	}
}

// readSettings follows a change of the socket's options, or of the host's defaults for them.
func (s *sender) readSettings() {
	s.q.Lock()
	defer s.q.Unlock()
	if s.table == nil {
		return
	}
	if now := s.b.socket.ReadSettings(); now != *s.settings.Load() {
		s.settings.Store(&now)
		s.table.Reset(s.describe())
		s.direct = -1
	}
}

func (c *Conn) Control(fn func(fd uintptr)) error {
	err := c.socket.Control(func(fd int) error { fn(uintptr(fd)); return nil })
	if err == nil && (c.opts.Obey || c.opts.Adopt != nil) {
		c.readSettings()
		c.selector.readdress()
	}
	return err
}
