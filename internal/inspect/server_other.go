//go:build !linux

package inspect

import (
	"errors"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/capture"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Serve refuses, as the tool that would ask runs on Linux alone.
func Serve(layer.Layer, *capture.Tap) (layer.Layer, error) {
	return nil, advice.Add(errors.ErrUnsupported, "this system has no Config.Inspect: leave it false")
}

// Cover has nothing to do here.
func Cover(_, _ layer.Layer) {}
