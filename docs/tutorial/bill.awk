# Prices the GPU series of the usage counter, as if each second were an hour. Reads the metrics page.
BEGIN {
    FS = "\""
    price["l4"] = 0.80
    price["h100"] = 4.00
    printf "%-9s %-7s %10s %10s\n", "TEAM", "FLAVOR", "GPU-HOURS", "COST"
    fflush()
}
# The labels come in the order flavor, namespace, queue, resource.
/^quota_gatekeeper_usage_seconds_total/ && $8 == "nvidia.com/gpu" && $4 != "default" {
    hours = substr($9, 3)
    cost = ($2 in price) ? sprintf("%.2f", hours * price[$2]) : "no price"
    printf "%-9s %-7s %10.1f %10s\n", $4, $2, hours, cost | "sort"
}
