/* Plain series and Newton's method, in long double where needed so that a double's digits survive. */
#include "backend_cpu/special_functions.h"

#include <math.h>

static const long double PI = 3.14159265358979323846264338327950288L;
static const long double HALF_ROOT_PI = 0.886226925452758013649083741670572591L;

double special_sinpi(double x) {
    long double turn = remainderl(x, 2), folded = fabsl(turn) > 0.5L ? copysignl(1, turn) - turn : turn;
    return folded == 0 ? copysign(0, x) : (double)sinl(PI * folded);
}

double special_cospi(double x) {
    return (double)sinl(PI * (0.5L - fabsl(remainderl(x, 2))));
}

/* Halley's step towards where erf is less by `excess`. It triples the digits, and a double's are enough. */
static double nearer(double x, double excess) {
    double step = excess * (double)HALF_ROOT_PI * exp(x * x);
    return x - step / (1 + x * step);
}

/* For y up to 1/2. Where a double would overflow, Newton's steps go by the logarithm of erfc. */
static double small_erfcinv(double y) {
    double x = sqrt(-log(y) - log(-log(y) * (double)PI) / 2);
    for (int step = 0; step < 3; step++)
        x = y > 1e-290 ? nearer(x, y - erfc(x))
                       : (double)(x + logl(erfcl(x) / y) * erfcl(x) * HALF_ROOT_PI * expl((long double)x * x));
    return x;
}

double special_erfinv(double y) {
    if (!(fabs(y) <= 0.5))
        return copysign(special_erfcinv(1 - fabs(y)), y);
    double x = y * (double)HALF_ROOT_PI, square = x * x;
    x *= 1 + square * (1. / 3 + square * (7. / 30 + square * (127. / 630)));
    for (int step = 0; step < 2 && y != 0; step++)
        x = nearer(x, erf(x) - y);
    return x;
}

double special_erfcinv(double y) {
    if (!(y > 0 && y < 2))
        return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
    return y < 0.5 ? small_erfcinv(y) : y > 1.5 ? -small_erfcinv(2 - y) : special_erfinv(1 - y);
}

double special_erfcx(double x) {
    long double square = (long double)x * x, term = 1, sum = 1;
    if (!(x > 25))
        return (double)(expl(square) * erfcl(x));
    for (int n = 1; n < 12; n++)
        sum += term *= (0.5L - n) / square;
    return (double)(sum / (2 * HALF_ROOT_PI * x));
}

double special_normcdf(double x) {
    return (double)(erfcl(-x / sqrtl(2)) / 2);
}

double special_bessel_i(int order, double x) {
    long double size = fabs(x), term = 1, sum = 1;
    if (size <= 30) {
        for (int n = 1; term > sum * 0x1p-70L; n++)
            sum += term *= size * size / (4.0L * n * (n + order));
        sum *= order ? size / 2 : 1;
    } else {
        for (int n = 1; n < 30; n++)
            sum += term *= ((2 * n - 1) * (2 * n - 1) - 4 * order) / (8 * n * size);
        sum = isinf(x) ? size : sum * expl(size) / sqrtl(2 * PI * size);
    }
    return order ? copysign((double)sum, x) : (double)sum;
}
