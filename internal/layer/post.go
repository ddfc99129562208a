package layer

import (
	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/internal/spare"
)

// Datagram is dgram.Datagram, which has checked it.
type Datagram = batch.Gathered

// DestOf returns d's addresses.
func DestOf(d *Datagram) Dest {
	return Dest{Peer: d.Peer, Local: d.Local, ECN: d.ECN, Context: d.Context}
}

// Poster is SendBatch for datagrams that each have their own Dest.
type Poster interface {
	Post(ds []Datagram, flags Flags) (n int, last uint64, err error)
}

// Post uses l's own Poster, or calls SendTo. ds is not empty.
func Post(l Layer, ds []Datagram, flags Flags) (n int, last uint64, err error) {
	if l, ok := l.(Poster); ok {
		return l.Post(ds, flags)
	}
	var joiner Joiner
	defer joiner.Close()
	for ; n < len(ds); n++ {
		seq, err := l.SendTo(joiner.Join(ds[n].Parts), DestOf(&ds[n]), flags.Of(n, len(ds)))
		if err != nil {
			return n, last, err
		}
		last = seq
	}
	return n, last, nil
}

// Of returns the flags of datagram i in a batch of n: all but the last have More.
func (f Flags) Of(i, n int) Flags {
	if i < n-1 {
		return f | More
	}
	return f
}

// MaxJoined is more than any datagram holds.
const MaxJoined = 1 << 16

var joinBuffers = spare.List[[MaxJoined]byte]{New: func() *[MaxJoined]byte { return new([MaxJoined]byte) }}

// Joiner makes payloads of parts. The zero value is ready.
type Joiner struct{ buf *[MaxJoined]byte }

// Join returns the payload, which is valid until the next call. The parts hold less than MaxJoined.
func (j *Joiner) Join(parts [][]byte) []byte {
	if len(parts) == 1 {
		return parts[0]
	}
	return j.join(parts)
}

func (j *Joiner) join(parts [][]byte) []byte {
	if j.buf == nil {
		j.buf = joinBuffers.Get()
	}
	n := 0
	for _, part := range parts {
		n += copy(j.buf[n:], part)
	}
	return j.buf[:n]
}

// Close gives the buffer back.
func (j *Joiner) Close() {
	if j.buf != nil {
		joinBuffers.Put(j.buf)
	}
}
