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

var quantity = regexp.MustCompile(`^([0-9]*\.?[0-9]+(?:e[0-9]+)?) ?([kKMG]i?|)([a-zA-Z/]*)$`)

var prefixes = map[string]float64{
	"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "ki": 1 << 10, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30,
}

// split returns the number with its prefix applied, and the unit.
func split(s string) (value float64, unit string, ok bool) {
	m := quantity.FindStringSubmatch(s)
	if m == nil {
		return 0, "", false
	}
	value, err := strconv.ParseFloat(m[1], 64)
	return value * prefixes[m[2]], m[3], err == nil
}

// ParseSize reads a whole number of bytes, such as 64, 1400B, 1.2k or 1KiB.
func ParseSize(s string) (int, error) {
	v, unit, ok := split(s)
	if !ok || unit != "" && unit != "B" || v > math.MaxInt32 || math.Abs(v-math.Round(v)) > 1e-6 {
		return 0, fmt.Errorf("%q is no size: use whole bytes, such as 64, 1400B or 1KiB", s)
	}
	return int(math.Round(v)), nil
}

// Rate is so many messages, or so many bits of payload, a second.
type Rate struct {
	Value float64
	Bits  bool
}

// ParseRate reads a rate such as 50k, 1.5Mpps, 100Mbit/s or 10MB/s.
func ParseRate(s string) (Rate, error) {
	if v, unit, ok := split(s); ok {
		switch unit {
		case "", "/s", "pps":
			return Rate{Value: v}, nil
		case "bit", "bits", "bit/s", "bps", "b/s":
			return Rate{Value: v, Bits: true}, nil
		case "B/s", "Bps":
			return Rate{Value: 8 * v, Bits: true}, nil
		}
	}
	return Rate{}, fmt.Errorf("%q is no rate: use messages a second, such as 50k or 1Mpps, or payload, such as 100Mbit/s", s)
}

// Messages is r in messages of size a second.
func (r Rate) Messages(size int) float64 {
	if r.Bits {
		return r.Value / float64(8*size)
	}
	return r.Value
}

// ParseDuration reads a duration such as 500ms or 1m. A bare number is seconds.
func ParseDuration(s string) (time.Duration, error) {
	withUnit := s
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
		if v >= 0.9995*prefixes[p] {
			return Digits(v/prefixes[p]) + " " + p
		}
	}
	return Digits(v)
}
