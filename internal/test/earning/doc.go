// Package earning tests when an endpoint with PathAuto takes the rings, and when it
// gives them back.
package earning
