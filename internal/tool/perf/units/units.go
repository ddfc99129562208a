// Package units reads and writes sizes, rates and durations as people do.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var quantity = regexp.MustCompile(`(?i)^([0-9]*\.?[0-9]+(?:e[0-9]+)?) ?([kmg]i?|)([a-z/]*)$`)

// An m is mega, as in tc: nothing here is measured in thousandths.
var prefixes = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}

// split returns the number with its prefix applied, and the prefix and unit as written.
func split(s string) (value float64, prefix, unit string, ok bool) {
	m := quantity.FindStringSubmatch(s)
	if m == nil {
		return 0, "", "", false
	}
	value, err := strconv.ParseFloat(m[1], 64)
	scale, known := prefixes[strings.ToLower(m[2])]
	return value * scale, m[2], m[3], err == nil && known
}

// ParseSize reads a whole number of bytes, such as 64, 1400B, 1.2k or 1KiB, in
// any letter case.
func ParseSize(s string) (int, error) {
	v, _, unit, ok := split(s)
	if !ok || unit != "" && !strings.EqualFold(unit, "B") || v > math.MaxInt32 || math.Abs(v-math.Round(v)) > 1e-6 {
		return 0, fmt.Errorf("%q is no size: use whole bytes, such as 64, 1400B or 1KiB", s)
	}
	return int(math.Round(v)), nil
}

// Rate is so many messages, or so many bits of payload, a second.
type Rate struct {
	Value float64
	Bits  bool
}

// ParseRate reads a rate such as 50k, 1.5Mpps, 100Mbit/s or 10MB/s. Letter case
// matters only where it tells bits from bytes.
func ParseRate(s string) (Rate, error) {
	if v, prefix, unit, ok := split(s); ok {
		switch strings.ToLower(unit) {
		case "", "/s", "pps":
			return Rate{Value: v}, nil
		case "bit", "bits", "bit/s", "bits/s":
			return Rate{Value: v, Bits: true}, nil
		case "bps", "b/s":
			// Who writes mbps or MBPS may not mean the case of the b: tc's mbps is bytes.
			if strings.ContainsAny(prefix, "mg") || strings.ToLower(unit[1:]) != unit[1:] {
				return Rate{}, fmt.Errorf("%q could be bits or bytes: write bits as in 10mbit, and bytes as in 10MB/s", s)
			}
			if unit[0] == 'B' {
				v *= 8
			}
			return Rate{Value: v, Bits: true}, nil
		}
	}
	return Rate{}, fmt.Errorf("%q is no rate: use messages a second, such as 50k or 1Mpps, or payload, such as 100Mbit/s", s)
}

// Messages is r in messages of size a second.
func (r Rate) Messages(size float64) float64 {
	if r.Bits {
		return r.Value / (8 * size)
	}
	return r.Value
}

// ParseDuration reads a duration such as 500ms or 1m. A bare number is seconds.
func ParseDuration(s string) (time.Duration, error) {
	withUnit := strings.ToLower(s)
	if strings.Trim(s, "0123456789.") == "" {
		withUnit += "s"
	}
	d, err := time.ParseDuration(withUnit)
	if err != nil {
		return 0, fmt.Errorf("%q is no duration: use one such as 500ms, 10s or 1m", s)
	}
	return d, nil
}

// Digits writes v to three significant digits, and never with an exponent.
func Digits(v float64) string {
	switch {
	case v >= 99.95 || v == 0:
		return strconv.FormatFloat(v, 'f', 0, 64)
	case v >= 9.995:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}

// SI writes v with a decimal prefix, such as 1.25 M.
func SI(v float64) string {
	for _, p := range []string{"G", "M", "k"} {
		if scale := prefixes[strings.ToLower(p)]; v >= 0.9995*scale {
			return Digits(v/scale) + " " + p
		}
	}
	return Digits(v)
}
