package wgbind

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/net/ipv4"

	"github.com/xdpfab/xdpfab/dgram"
)

// A run of datagrams of one size is one message with UDP_SEGMENT, within the kernel's limits.
const shortestRun, mostRunBytes = 8, 65507

var batches = sync.Pool{New: func() any { return new([]ipv4.Message) }}

// send returns how many of bufs it is done with.
func send(e *dgram.Endpoint, bufs [][]byte, src netip.Addr, dst netip.AddrPort) (sent int, err error) {
	source := sendFrom(src)
	addr := net.UDPAddrFromAddrPort(dst)
	batch := batches.Get().(*[]ipv4.Message)
	ms := (*batch)[:0]
	for len(bufs) > 0 {
		m := ipv4.Message{Buffers: bufs[:1], OOB: source, Addr: addr}
		if n := runLength(bufs); n >= shortestRun {
			m.Buffers = bufs[:n]
			m.OOB = slices.Concat(source, segmentsOf(len(bufs[0])))
		}
		ms = append(ms, m)
		bufs = bufs[len(m.Buffers):]
	}
	n, err := e.WriteBatch(ms, 0)
	for _, m := range ms[:n] {
		sent += len(m.Buffers)
	}
	clear(ms)
	*batch = ms
	batches.Put(batch)
	return sent, err
}

func runLength(bufs [][]byte) int {
	size := len(bufs[0])
	n := 1
	for size > 0 && n < min(len(bufs), longestRun) && len(bufs[n]) == size && (n+1)*size <= mostRunBytes {
		n++
	}
	return n
}
