//go:build linux

package companion

import "github.com/xdpfab/xdpfab/batch"

// Send is udp.Socket's, but has the kernel look for a next hop even if there was no room
// for the datagram that would make it. Otherwise enough hops that nobody has would keep
// out every new one that is there.
func (s *Socket) Send(ds []batch.Datagram, now bool) (sent, failed int, err error) {
	sent, failed, err = s.Socket.Send(ds, now)
	if failed > 0 && ds[sent].Unresolved && !s.Seeks(ds[sent].NextHop) {
		if h := s.OpenHost(); h != nil {
			h.Resolve(ds[sent].Interface, ds[sent].NextHop)
		}
	}
	return sent, failed, err
}
