#include "reduction.h"

#include "buffer.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum kind {
    UNKNOWN,
    SIGNED,
    UNSIGNED,
    REAL,
    COMPLEX,
};

static enum kind kind_of(MPI_Datatype type)
{
    static const struct {
        MPI_Datatype type;
        enum kind kind;
    } kinds[] = {
        { MPI_DOUBLE, REAL },
        { MPI_FLOAT, REAL },
        { MPI_INT, SIGNED },
        { MPI_LONG, SIGNED },
        { MPI_LONG_LONG, SIGNED },
        { MPI_DOUBLE_PRECISION, REAL },
        { MPI_REAL, REAL },
        { MPI_INTEGER, SIGNED },
        { MPI_UNSIGNED, UNSIGNED },
        { MPI_UNSIGNED_LONG, UNSIGNED },
        { MPI_UNSIGNED_LONG_LONG, UNSIGNED },
        { MPI_INT8_T, SIGNED },
        { MPI_INT32_T, SIGNED },
        { MPI_INT64_T, SIGNED },
        { MPI_SIGNED_CHAR, SIGNED },
        { MPI_UINT8_T, UNSIGNED },
        { MPI_UINT32_T, UNSIGNED },
        { MPI_UINT64_T, UNSIGNED },
        { MPI_UNSIGNED_CHAR, UNSIGNED },
        { MPI_BYTE, UNSIGNED },
        { MPI_C_BOOL, UNSIGNED },
        { MPI_CXX_BOOL, UNSIGNED },
        { MPI_C_FLOAT_COMPLEX, COMPLEX },
        { MPI_C_DOUBLE_COMPLEX, COMPLEX },
        { MPI_COMPLEX, COMPLEX },
        { MPI_DOUBLE_COMPLEX, COMPLEX },
    };

    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (kinds[i].type == type)
            return kinds[i].kind;
    return UNKNOWN;
}

static bool translate(MPI_Datatype type, MPI_Op op, struct reduction *reduction)
{
    static const MPI_Op ops[] = {
        [WEFT_SUM] = MPI_SUM,   [WEFT_PROD] = MPI_PROD, [WEFT_MAX] = MPI_MAX,
        [WEFT_MIN] = MPI_MIN,   [WEFT_BAND] = MPI_BAND, [WEFT_BOR] = MPI_BOR,
        [WEFT_BXOR] = MPI_BXOR, [WEFT_LAND] = MPI_LAND, [WEFT_LOR] = MPI_LOR,
        [WEFT_LXOR] = MPI_LXOR,
    };
    enum kind kind = kind_of(type);
    reduction->width = kind == COMPLEX ? 2 : 1;
    size_t size = bytes_in(1, type) / reduction->width;

    for (reduction->op = WEFT_SUM; ops[reduction->op] != op;)
        if (++reduction->op == LENGTH(ops))
            return false;
    if (kind == REAL || kind == COMPLEX) {
        reduction->type = size == 4 ? WEFT_FLOAT32 : WEFT_FLOAT64;
        return weft_type_size(reduction->type) == size &&
               reduction->op <= (kind == REAL ? WEFT_MIN : WEFT_SUM);
    }
    if (kind == SIGNED)
        reduction->type = size == 1 ? WEFT_INT8 : size == 4 ? WEFT_INT32 : WEFT_INT64;
    else
        reduction->type = size == 1 ? WEFT_UINT8 : size == 4 ? WEFT_UINT32 : WEFT_UINT64;
    return kind != UNKNOWN && weft_type_size(reduction->type) == size;
}

bool reduction_of(MPI_Datatype type, MPI_Op op, struct reduction *reduction)
{
    struct reduction found = { .mpi_type = type, .mpi_op = op };

    if (!translate(type, op, &found))
        return false;
    *reduction = found;
    return true;
}
