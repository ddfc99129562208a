//go:build !linux

package inspect

import (
	"github.com/xdpfab/xdpfab/internal/capture"
	"github.com/xdpfab/xdpfab/internal/carrier"
)

// Serve serves nothing, as the tool that would ask runs on Linux alone.
func Serve(_ carrier.Carrier, tap *capture.Tap) (carrier.Carrier, error) { return tap.Carrier, nil }

// Cover has nothing to do here.
func Cover(_, _ carrier.Carrier) {}
