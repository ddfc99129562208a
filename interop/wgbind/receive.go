package wgbind

import (
	"bytes"
	"errors"
	"net"

	"golang.zx2c4.com/wireguard/conn"

	"github.com/xdpfab/xdpfab/dgram"
)

// receiver is the state of one conn.ReceiveFunc, which one goroutine calls.
type receiver struct {
	bind    *Bind
	session *session
	e       *dgram.Endpoint
	surplus []dgram.Message // copies of what an earlier call had no room for

	// The arguments of the call in progress, of which n are filled.
	bufs  [][]byte
	sizes []int
	from  []conn.Endpoint
	n     int
	last  *peer // of the datagram before
}

func (r *receiver) receive(bufs [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
	r.bufs, r.sizes, r.from = bufs, sizes, from
	r.n, r.last = 0, nil
	for len(r.surplus) > 0 && r.n < len(bufs) {
		r.take(r.surplus[0])
		r.surplus = r.surplus[1:]
	}
	for r.n == 0 {
		_, err := r.e.Recv(r.take)
		if err != nil && (!errors.Is(err, net.ErrClosed) || !r.follow()) {
			return 0, err
		}
	}
	return r.n, nil
}

func (r *receiver) take(m dgram.Message) {
	if r.n == len(r.bufs) {
		m.Data = bytes.Clone(m.Data)
		r.surplus = append(r.surplus, m)
		return
	}
	if r.last == nil || r.last.dst != m.Peer || r.last.src != m.Local {
		r.last = &peer{dst: m.Peer, src: m.Local}
	}
	r.sizes[r.n] = copy(r.bufs[r.n], m.Data)
	r.from[r.n] = r.last
	r.n++
}

// follow moves to the endpoint that SetMark opened, if there is one.
func (r *receiver) follow() bool {
	r.bind.mu.RLock()
	defer r.bind.mu.RUnlock()
	if r.bind.open != r.session || r.session.e == r.e {
		return false
	}
	r.e = r.session.e
	return true
}
