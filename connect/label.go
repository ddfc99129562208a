package connect

import (
	"math/bits"
	"math/rand/v2"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// labeller gives the flows from one source their IPv6 labels.
type labeller struct {
	source uint64 // its hash, or 0
	set    uint32 // bits that every label has; without a source, the whole label
}

func (l *labeller) of(addr packet.Addr, port uint16) uint32 {
	if l.source == 0 {
		return l.set
	}
	return max(1, uint32(hash(addr, l.source+uint64(port))>>44)) | l.set
}

// secret keeps peers from choosing addresses that fall into one bucket.
var secret = [3]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64()}

func hash(addr packet.Addr, more uint64) uint64 {
	hi, lo := bits.Mul64(addr.Hi^secret[0], addr.Lo^secret[1])
	hi, lo = bits.Mul64(hi^lo^more, secret[2])
	return hi ^ lo
}
