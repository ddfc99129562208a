package cat

import (
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// patience owns the endpoint's read deadline, which the receiver, the sender and a
// signal all have a say in.
type patience struct {
	e *dgram.Endpoint

	mu      sync.Mutex
	silence time.Duration // 0 is for ever
	limit   time.Time     // if set, it stands in for silence
}

// endAfter makes that much silence end the reading, from now on.
func (p *patience) endAfter(silence time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silence = silence
	return p.arm()
}

// endAt makes the reading end at limit, whatever arrives. The zero time undoes that.
func (p *patience) endAt(limit time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = limit
	return p.arm()
}

// renew begins the silence anew.
func (p *patience) renew() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.silence == 0 {
		return nil
	}
	return p.arm()
}

func (p *patience) arm() error {
	if p.limit.IsZero() && p.silence > 0 {
		return p.e.SetReadDeadline(time.Now().Add(p.silence))
	}
	return p.e.SetReadDeadline(p.limit)
}
