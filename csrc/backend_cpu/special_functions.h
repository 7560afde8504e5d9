/* Special functions that libdevice has and C's library lacks. */
#ifndef TP_BACKEND_CPU_SPECIAL_FUNCTIONS_H
#define TP_BACKEND_CPU_SPECIAL_FUNCTIONS_H

double special_sinpi(double x);
double special_cospi(double x);
double special_erfinv(double y);
double special_erfcinv(double y);
double special_erfcx(double x);
double special_normcdf(double x);
double special_bessel_i(int order, double x); /* of order 0 or 1 */

#endif
