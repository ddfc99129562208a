package load

import (
	"context"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// Ask keeps Window messages outstanding at an echoing peer, and counts the
// replies. With a Rate, and a Conn that is a [transport.Poller], it spaces them
// evenly, whether or not the replies have come.
func (f *Flow) Ask(ctx context.Context) error {
	return f.ask(func(_ uint64, now time.Duration) bool { return now < f.Duration && ctx.Err() == nil })
}

// WarmUp is Ask for n messages, unpaced.
func (f *Flow) WarmUp(n uint64) error {
	defer func(rate float64) { f.Rate = rate }(f.Rate)
	f.Rate = 0
	return f.ask(func(sent uint64, _ time.Duration) bool { return sent < n })
}

func (f *Flow) ask(more func(sent uint64, now time.Duration) bool) error {
	var (
		c       Counts
		renewed = -patience
		out     = newBatch(f.Size, f.Batch)
	)
	poller, polls := f.Conn.(transport.Poller)
	paced := polls && f.Rate > 0
	count := func(p []byte) {
		if seq, _ := number(p, f.Size); seq != 0 {
			c.Received++
		}
	}
	for start := time.Now(); ; {
		now := time.Since(start)
		f.publish(c, now)
		if now-renewed >= patience {
			renewed = now
			if err := f.Conn.SetDeadline(start.Add(now + 2*patience)); err != nil {
				return err
			}
		}
		outstanding, sending := int(c.Sent-c.Received-c.Missing), more(c.Sent, now)
		var err error
		switch {
		case sending && outstanding < f.Window:
			n := uint64(min(f.Batch, f.Window-outstanding))
			if paced {
				poller.Poll(count)
				n = min(n, f.dueBy(now)-c.Sent)
			}
			if n > 0 {
				err = f.Conn.Send(out.fill(c.Sent, int(n), now))
				c.Sent += n
			}
		case outstanding > 0:
			err = f.Conn.Recv(count)
		default:
			return f.Conn.SetDeadline(time.Time{})
		}
		if timedOut(err) {
			c.Missing, err = c.Sent-c.Received, nil
		}
		if err != nil {
			return err
		}
	}
}
