package raftwright

import (
	"encoding/json"

	"raftwright/internal/native"
)

// decode takes a call's results as they come, and passes its error on.
func decode[T any](text []byte, err error) (T, error) {
	var value T
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(text, &value); err != nil {
		return value, native.Errorf(ErrIncompatibleVersion,
			"cannot read the C library's %T: %v; install the library of this module's release", value, err)
	}
	return value, nil
}
