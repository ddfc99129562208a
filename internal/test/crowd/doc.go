// Package crowd tests one framed listener with a thousand clients, through loss.
package crowd
