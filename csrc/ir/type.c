#include "ir/compile.h"

static const struct {
    const char *name;
    int bits;
} scalars[SCALAR_COUNT] = {
#define X(code, name, bits) {name, bits},
    SCALARS(X)
#undef X
};

const char *scalar_name(Scalar scalar) {
    return scalars[scalar].name;
}

int scalar_bits(Scalar scalar) {
    return scalars[scalar].bits;
}

int scalar_bytes(Scalar scalar) {
    return (scalars[scalar].bits + 7) / 8;
}

bool scalar_is_int(Scalar scalar) {
    return scalar <= TY_I64;
}

bool scalar_is_float(Scalar scalar) {
    return scalar > TY_I64 && scalar != TY_PTR;
}

Scalar scalar_int_of_bits(int bits) {
    return bits == 1 ? TY_I1 : bits == 8 ? TY_I8 : bits == 16 ? TY_I16 : bits == 32 ? TY_I32 : TY_I64;
}

static const Type *intern(Compile *c, const Type *type) {
    void **slot = map_slot(&c->s, &c->types, type, offsetof(Type, shape) + sizeof(int) * (size_t)type->rank);
    if (!*slot)
        *slot = tp_copy(&c->s, type, sizeof *type);
    return *slot;
}

const Type *type_scalar(Compile *c, Scalar scalar) {
    return type_tile(c, scalar, 0, NULL);
}

const Type *type_tile(Compile *c, Scalar scalar, int rank, const int *shape) {
    if (rank > MAX_RANK)
        SOURCE_ERROR(c, NULL, "a tile has at most %d axes, not %d", MAX_RANK, rank);
    Type type = {.scalar = scalar, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        type.shape[axis] = shape[axis];
    return intern(c, &type);
}

const Type *type_with_scalar(Compile *c, const Type *shape_of, Scalar scalar) {
    return type_tile(c, scalar, shape_of->rank, shape_of->shape);
}

const Type *type_with_shared(Compile *c, const Type *tile, bool shared) {
    Type type = *tile;
    type.shared = shared;
    return intern(c, &type);
}

int64_t type_elements(const Type *type) {
    int64_t elements = 1;
    for (int axis = 0; axis < type->rank; axis++)
        elements *= type->shape[axis];
    return elements;
}

bool type_same_shape(const Type *a, const Type *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, sizeof(int) * (size_t)a->rank);
}

int type_index_bits(const Type *type) {
    return type_axis_shift(type, -1);
}

int type_axis_bits(const Type *type, int axis) {
    return log2_ceil((uint64_t)type->shape[axis]);
}

int type_axis_shift(const Type *type, int axis) {
    int shift = 0;
    for (int later = axis + 1; later < type->rank; later++)
        shift += type_axis_bits(type, later);
    return shift;
}

uint32_t type_axis_mask(const Type *type, int axis) {
    return ((1U << type_axis_bits(type, axis)) - 1) << type_axis_shift(type, axis);
}
