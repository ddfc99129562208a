package dgram

import (
	"errors"

	"github.com/xdpfab/xdpfab/internal/capture"
	"github.com/xdpfab/xdpfab/internal/inspect"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// captured wraps base for Config.Capture and Config.Inspect, if they are set. It
// aborts base if it fails.
func (c Config) captured(base layer.Layer) (layer.Layer, error) {
	top := base
	if c.Capture != nil {
		var err error
		if top, err = capture.Wrap(base, c.Capture, c.TOS, c.TTL); err != nil {
			return nil, errors.Join(err, base.Abort())
		}
	}
	if !c.Inspect {
		return top, nil
	}
	served, err := inspect.Serve(base, capture.NewTap(top, c.TOS, c.TTL))
	if err != nil {
		return nil, errors.Join(err, top.Abort())
	}
	return served, nil
}
