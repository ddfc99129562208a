package session

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
)

// signer lets a listener recognise a caller without remembering it.
type signer struct {
	mac hash.Hash
	sum []byte
}

func newSigner(random *rand.ChaCha8) *signer {
	var key [32]byte
	_, _ = random.Read(key[:]) // never fails
	return &signer{mac: hmac.New(sha256.New, key[:])}
}

// sign returns a caller's cookie, and a connection ID for the end that answers it.
func (s *signer) sign(addr netip.AddrPort, caller uint32) (cookie uint64, id uint32) {
	ip := addr.Addr().As16()
	b := s.sum[:0]
	b = append(b, ip[:]...)
	b = binary.BigEndian.AppendUint16(b, addr.Port())
	b = binary.BigEndian.AppendUint32(b, caller)
	s.mac.Reset()
	s.mac.Write(b)
	s.sum = s.mac.Sum(b[:0])
	return binary.BigEndian.Uint64(s.sum), max(1, binary.BigEndian.Uint32(s.sum[8:]))
}

// replyLimit keeps the answers to packets from outside a connection to a thousand
// a second, in bursts of 16.
type replyLimit struct{ at time.Duration }

func (l *replyLimit) allow(now time.Duration) bool {
	const each, burst = time.Millisecond, 16
	if l.at >= now+burst*each {
		return false
	}
	l.at = max(l.at, now) + each
	return true
}

// appendHandshake is wire.AppendHandshake with the features of this implementation.
func appendHandshake(b []byte, t wire.Type, to, from uint32, cookie uint64) []byte {
	start := len(b)
	b = wire.AppendHandshake(b, t, to, from, cookie)
	wire.Offer(b[start:], wire.Padding)
	return b
}
