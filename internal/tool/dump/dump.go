// Package dump joins the captures of an interface's endpoints into one pcap stream.
package dump

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/capture"
	"github.com/xdpfab/xdpfab/internal/inspect"
	"github.com/xdpfab/xdpfab/internal/tool/stat"
)

// rescan is how soon an endpoint that opens later is found.
const rescan = 250 * time.Millisecond

// Options say where a dump goes, and when it ends.
type Options struct {
	Out     io.Writer
	Filter  Filter               // nil passes all
	Count   uint64               // 0 means no limit
	Started func(inspect.Report) // called once an endpoint is recording
}

// Totals count datagrams.
type Totals struct {
	Written uint64
	Missed  uint64 // left out by an endpoint, whose backlog was full
	Cut     bool   // a stream broke off, with an unknown rest
}

type dump struct {
	Options
	stop context.CancelFunc

	mu     sync.Mutex
	out    *bufio.Writer
	totals Totals
}

// Run captures until ctx ends. An endpoint must be there at the start; later they
// may come and go.
func Run(ctx context.Context, name string, o Options) (Totals, error) {
	link, err := stat.Find(ctx, name)
	if err != nil {
		return Totals{}, err
	}
	defer link.Close()
	d := &dump{Options: o, out: bufio.NewWriterSize(o.Out, 64<<10)}
	ctx, d.stop = context.WithCancel(ctx)
	_, _ = d.out.Write(capture.FileHeader()) // a bufio.Writer keeps its error for Flush
	var copying sync.WaitGroup
	err = d.follow(ctx, link, &copying)
	d.stop()
	copying.Wait()
	if err != nil {
		return d.totals, fmt.Errorf("%s: %w", link.Name, err)
	}
	return d.totals, d.out.Flush()
}

var errNobody = errors.New("no endpoint answers: its program has to set Config.Inspect, and you to be root or that program's user")

// follow starts a capture of each endpoint that appears.
func (d *dump) follow(ctx context.Context, link *stat.Interface, copying *sync.WaitGroup) error {
	taken := map[string]bool{}
	for first := true; ; first = false {
		found, err := link.Inspected(ctx, func(socket string) bool { return taken[socket] })
		if err != nil {
			return err
		}
		refusal := errNobody
		for _, e := range found {
			c, err := e.Capture()
			if err != nil { // it has closed meanwhile, or gets another try
				refusal = fmt.Errorf("%v: %w", e.Local, err)
				continue
			}
			taken[e.Socket] = true
			d.Started(e.Report)
			copying.Go(func() { d.copy(ctx, c) })
		}
		if first && len(taken) == 0 {
			return errors.Join(refusal, ctx.Err())
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(rescan):
		}
	}
}

func (d *dump) copy(ctx context.Context, c *inspect.Capture) {
	defer c.Close()
	defer context.AfterFunc(ctx, c.Finish)()
	// The first round passes the file header on, which a live reader waits for.
	var record []byte
	var missed uint64
	var err error
	for err == nil {
		if !d.write(record, missed, !c.Buffered()) {
			d.stop()
			return
		}
		record, missed, err = c.Next()
		if !d.Filter.passes(record) {
			record = nil
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.totals.Cut = d.totals.Cut || !errors.Is(err, io.EOF)
	_ = d.out.Flush()
}

// write reports whether more is wanted.
func (d *dump) write(record []byte, missed uint64, flush bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	full := func() bool { return d.Count > 0 && d.totals.Written == d.Count }
	if full() {
		return false
	}
	d.totals.Missed += missed
	_, err := d.out.Write(record)
	if len(record) > 0 {
		d.totals.Written++
	}
	if flush {
		err = d.out.Flush()
	}
	return err == nil && !full()
}
