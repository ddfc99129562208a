package wgbind

import (
	"errors"
	"net"

	"golang.org/x/net/ipv4"
	"golang.zx2c4.com/wireguard/conn"

	"github.com/xdpfab/xdpfab/dgram"
)

// receiver is the state of one conn.ReceiveFunc, which one goroutine calls.
type receiver struct {
	bind    *Bind
	session *session
	e       *dgram.Endpoint
	ms      [conn.IdealBatchSize]ipv4.Message
	oob     [conn.IdealBatchSize][oobSize]byte
	local   destinations
}

func (r *receiver) receive(bufs [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
	ms := r.ms[:len(bufs)]
	for i := range ms {
		ms[i].Buffers, ms[i].OOB = bufs[i:i+1], r.oob[i][:]
	}
	n, err := r.e.ReadBatch(ms, 0)
	for errors.Is(err, net.ErrClosed) && r.follow() {
		n, err = r.e.ReadBatch(ms, 0)
	}
	for i, m := range ms[:n] {
		remote := m.Addr.(*net.UDPAddr).AddrPort()
		local, err := r.local.parse(m.OOB[:m.NN], remote.Addr().Is4())
		if err != nil {
			return 0, err
		}
		sizes[i], from[i] = m.N, &peer{dst: remote, src: local}
	}
	return n, err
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
