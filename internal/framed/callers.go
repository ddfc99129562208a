package framed

import (
	"bytes"
	"net/netip"

	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	// maxCallers bounds the calls that wait for an answer, and maxCall the size of each.
	maxCallers, maxCall = 16384, 64
	// callsInTurn are answered between two looks at a socket that has been read empty.
	callsInTurn = 8
)

// callers holds the Hellos and Echoes that a Listener has yet to answer, one for each
// address. An answer costs many times what reading does. So a crowd that was answered as
// it came would fill the socket with its repeats, and the first messages of those just
// welcomed would find no room. Only the Listener's goroutine uses it.
type callers struct {
	calls map[netip.AddrPort]layer.Message
	order []netip.AddrPort // may name those that have been taken
}

func (q *callers) waiting() bool { return len(q.order) > 0 }

// add keeps a copy of m, whose sender has no call here. One that finds no room is
// repeated, like one that the network has lost.
func (q *callers) add(m *layer.Message) {
	if len(q.order) == maxCallers {
		return
	}
	if q.calls == nil {
		q.calls = map[netip.AddrPort]layer.Message{}
	}
	q.calls[m.Peer] = layer.Message{Data: bytes.Clone(m.Data[:min(len(m.Data), maxCall)]), Peer: m.Peer, Local: m.Local}
	q.order = append(q.order, m.Peer)
}

// repeats reports whether m is a copy of a call that waits.
func (q *callers) repeats(m *layer.Message) bool {
	call, found := q.calls[m.Peer]
	return found && bytes.Equal(call.Data, m.Data)
}

// take removes peer's call.
func (q *callers) take(peer netip.AddrPort) (layer.Message, bool) {
	call, found := q.calls[peer]
	delete(q.calls, peer)
	return call, found
}

// next removes the oldest call. After the last it frees the memory.
func (q *callers) next() (call layer.Message, found bool) {
	for !found && q.waiting() {
		call, found = q.take(q.order[0])
		q.order = q.order[1:]
	}
	if !q.waiting() {
		*q = callers{}
	}
	return call, found
}
