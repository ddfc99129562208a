package dgram

import (
	"context"

	"github.com/xdpfab/xdpfab/internal/carrier"
	"github.com/xdpfab/xdpfab/internal/framed"
)

// framed opens a plain carrier and wraps it in the framed protocol.
func (c Config) framed(_ context.Context, o carrier.Options, open func(carrier.Options) (carrier.Carrier, error)) (carrier.Carrier, error) {
	conn, err := framed.Open(o, c.framing(), open)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (c Config) framing() framed.Options {
	return framed.Options{Pack: c.Pack, ConfirmTimeout: c.ConfirmTimeout, KeepAlive: c.KeepAlive}
}
