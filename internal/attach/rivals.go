//go:build linux

package attach

import (
	"context"
	"time"

	"github.com/xdpfab/xdpfab/internal/udp"
)

const (
	// rivalLook separates the looks for other sockets on the port. No event tells of a bind.
	// While datagrams arrive, which such a socket might miss, the looks come every busyRivalLook,
	// or as much later as keeps them to one part in rivalShare of the time.
	rivalLook, busyRivalLook, rivalShare = 250 * time.Millisecond, 20 * time.Millisecond, 200
	// connectedLately is how long a connected one counts once it has gone. A server that
	// makes one for each client is about to make the next.
	connectedLately = time.Minute
)

// watchRivals precedes the steering. From then until the attachment has ended, it keeps the
// rings from receiving while the kernel would serve some other socket on the port.
func (a *attachment) watchRivals() {
	s, h := a.s, a.shift.host
	if s.socket.Where().Peer.IsValid() || !s.socket.Shareable() {
		return
	}
	var connectedAt time.Time
	look := func() (changed bool) {
		var r udp.Rivals
		err := h.Do(func() (err error) {
			r, err = s.socket.Rivals()
			return err
		})
		if r.Connected {
			connectedAt = time.Now()
		}
		rivalled := r.Listening || time.Since(connectedAt) < connectedLately
		return (rivalled || err == nil) && a.rivalled.Swap(rivalled) != rivalled
	}
	look()
	life, end := context.WithCancel(a.shift.life)
	a.endWatch = end
	h.Retain()
	go func() {
		defer h.Close()
		for pause, received := rivalLook, uint64(0); ; {
			select {
			case <-life.Done():
				return
			case <-time.After(pause):
			}
			start, before := time.Now(), received
			changed := look()
			pause = min(max(rivalShare*time.Since(start), busyRivalLook), rivalLook)
			if received, _ = s.core.Received(); received == before || a.rivalled.Load() {
				pause = rivalLook
			}
			if changed {
				s.readdress()
			}
		}
	}()
}
