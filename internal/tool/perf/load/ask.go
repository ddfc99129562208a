package load

import (
	"context"
	"time"
)

// Ask keeps Window messages outstanding at an echoing peer, and counts the
// replies.
func (f *Flow) Ask(ctx context.Context) error {
	return f.ask(func(_ uint64, now time.Duration) bool { return now < f.Duration && ctx.Err() == nil })
}

// WarmUp is Ask for n messages.
func (f *Flow) WarmUp(n uint64) error {
	return f.ask(func(sent uint64, _ time.Duration) bool { return sent < n })
}

func (f *Flow) ask(more func(sent uint64, now time.Duration) bool) error {
	var (
		c       Counts
		renewed = -patience
		buf     = make([]byte, f.Size*f.Batch)
	)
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
		case sending && outstanding+f.Batch <= f.Window:
			c.Sent = stampAll(buf, f.Size, c.Sent)
			err = f.Conn.Send(buf)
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
