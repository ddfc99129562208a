package transport

import (
	"cmp"

	"github.com/xdpfab/xdpfab/dgram"
)

// oneByOne is an endpoint that has a Send for each message.
type oneByOne struct{ *endpoint }

func (c oneByOne) Send(messages [][]byte) error {
	for _, p := range messages {
		if _, err := c.Endpoint.Send(p, dgram.More); err != nil {
			return err
		}
	}
	c.Flush()
	return nil
}

// poster is an endpoint that sends by Post, each message in two parts.
type poster struct {
	*endpoint
	out     []dgram.Datagram
	copies  [][]byte // of requests, as what Recv lends is gone by the time of the Post
	queued  int
	collect func(dgram.Message)
}

func newPoster(e *endpoint, o Options) *poster {
	c := &poster{endpoint: e, out: make([]dgram.Datagram, o.Batch)}
	for range o.Batch {
		c.copies = append(c.copies, make([]byte, o.Size))
	}
	c.collect = c.answer
	return c
}

func (c *poster) queue(p []byte) *dgram.Datagram {
	const header = 8
	d := &c.out[c.queued]
	cut := min(header, len(p))
	d.Parts = append(d.Parts[:0], p[:cut], p[cut:])
	c.queued++
	return d
}

func (c *poster) post() error {
	_, _, err := c.Post(c.out[:c.queued], 0)
	c.queued = 0
	return err
}

func (c *poster) Send(messages [][]byte) error {
	for _, p := range messages {
		c.queue(p)
	}
	return c.post()
}

func (c *poster) answer(m dgram.Message) {
	if c.queued == len(c.out) {
		c.replyErr = cmp.Or(c.replyErr, c.post())
	}
	d := c.queue(append(c.copies[c.queued][:0], m.Data...))
	d.Peer, d.Local = m.Peer, m.Local
}

func (c *poster) Echo() error {
	if _, err := c.Endpoint.Recv(c.collect); err != nil {
		return err
	}
	return cmp.Or(c.post(), c.replyErr)
}
