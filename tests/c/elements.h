/* Elements of any type and alignment, from numbers that the type holds exactly. */
#ifndef ELEMENTS_H
#define ELEMENTS_H

#include "check.h"

#include <math.h>

static inline uint32_t float_bits(double number) {
    float single = (float)number;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    return bits;
}

/* For NaN and normal numbers. Binary16 has an exponent bias of 15, not 127, and 13 fewer bits of fraction. */
static inline uint16_t half_bits(double number) {
    uint32_t bits = float_bits(number), magnitude = (bits & 0x7fffffff) - ((127u - 15u) << 23);
    return isnan(number) ? 0x7e00 : (uint16_t)((bits >> 16 & 0x8000) | magnitude >> 13);
}

/* Writes one element, and returns its size. */
static inline size_t encode(void *place, onecclDataType_t type, double number) {
#define AS(c_type, value) return memcpy(place, &(c_type){(c_type)(value)}, sizeof(c_type)), sizeof(c_type)
    switch ((int)type) {
        case onecclInt8: AS(int8_t, number);
        case onecclUint8: AS(uint8_t, number);
        case onecclInt16: AS(int16_t, number);
        case onecclUint16: AS(uint16_t, number);
        case onecclInt32: AS(int32_t, number);
        case onecclUint32: AS(uint32_t, number);
        case onecclInt64: AS(int64_t, number);
        case onecclUint64: AS(uint64_t, number);
        case onecclFloat16: AS(uint16_t, half_bits(number));
        case onecclBfloat16: AS(uint16_t, float_bits(number) >> 16);
        case onecclFloat32: AS(float, number);
        default: AS(double, number);
    }
#undef AS
}

#endif
